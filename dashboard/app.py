"""Assembles the application."""

from importlib.metadata import version
from pathlib import Path

from fastapi import FastAPI
from fastapi.middleware.gzip import GZipMiddleware
from fastapi.staticfiles import StaticFiles

from dashboard.errors import ERRORS, handle_errors
from dashboard.guard import Guard
from dashboard.routes import jobs, monitoring, pages, runs, writes
from dashboard.site import Site


def create_app(site: Site) -> FastAPI:
    # FastAPI's own documentation pages load their scripts from a CDN.
    app = FastAPI(
        title="cuda-farm",
        version=version("cuda-farm"),
        docs_url=None,
        redoc_url=None,
        responses=ERRORS,
        generate_unique_id_function=lambda route: route.name,
    )
    app.state.site = site
    app.add_middleware(GZipMiddleware, compresslevel=1)
    app.add_middleware(Guard, site.access)
    handle_errors(app)
    for routes in (pages, runs, jobs, writes, monitoring):
        app.include_router(routes.router)
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")))
    return app
