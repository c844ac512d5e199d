"""Assembles the application."""

from html import escape

from fastapi import FastAPI, Request
from fastapi.responses import HTMLResponse, JSONResponse

from dashboard.access import Access
from dashboard.guard import Guard
from orchestrator.model.errors import NotFound
from orchestrator.service import browsing
from orchestrator.service.audit_documents import audit_document
from orchestrator.service.auditing import audit_run
from orchestrator.service.documents import Document, run_document, runs_document
from orchestrator.service.opening import Farm


def create_app(farm: Farm, access: Access) -> FastAPI:
    app = FastAPI(title="cuda-farm", docs_url=None, redoc_url=None)
    app.add_middleware(Guard, access)

    @app.exception_handler(NotFound)
    def not_found(request: Request, error: NotFound) -> JSONResponse:
        return JSONResponse({"detail": str(error)}, 404)

    @app.get("/healthz")
    def health() -> Document:
        return {"status": "ok"}

    @app.get("/api/runs")
    def runs() -> Document:
        return runs_document(browsing.list_runs(farm))

    @app.get("/api/runs/{run:path}/findings")
    def findings(run: str) -> Document:
        return audit_document(audit_run(farm, browsing.find_run(farm, run)))

    @app.get("/api/runs/{run:path}")
    def show(run: str) -> Document:
        return run_document(farm, browsing.find_run(farm, run))

    @app.get("/", response_class=HTMLResponse)
    def home() -> str:
        listed = browsing.list_runs(farm, limit=30)
        return "<h1>cuda-farm</h1>" + "".join(f'<p><a href="/runs/{r.id}">{escape(r.title)}</a>' for r, _ in listed)

    @app.get("/runs/{run:path}", response_class=HTMLResponse)
    def run_page(run: str) -> str:
        return "".join(f"<p>{escape(it.summary)}" for it in audit_run(farm, browsing.find_run(farm, run)).findings)

    return app
