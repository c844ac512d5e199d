"""One job, and its raw output."""

from typing import Annotated
from urllib.parse import quote

from fastapi import APIRouter, Depends, Request, Response
from fastapi.responses import HTMLResponse, PlainTextResponse

from dashboard.guard import needs_token
from dashboard.rendering import render
from dashboard.site import Number, ShowsRaw, TheFarm, site_of
from orchestrator.service.views.job import JobView, job_file, job_log, job_view

router = APIRouter(tags=["Jobs"])
_BYTES = "application/octet-stream"


def _require_raw(request: Request, raw: ShowsRaw) -> None:
    if not raw:
        raise needs_token(site_of(request).access, "Off loopback, reading a log or a raw report")


@router.get("/api/jobs/{job}")
def get_job(farm: TheFarm, raw: ShowsRaw, job: Number) -> JobView:
    """A job with its attempts, facts and files."""
    return job_view(farm, job, raw=raw)


@router.get("/api/jobs/{job}/log", dependencies=[Depends(_require_raw)], response_class=PlainTextResponse)
def get_log(farm: TheFarm, job: Number) -> str:
    """The build's and pytest's output, also while the job runs. Off loopback, this needs the token."""
    return job_log(farm, job)


@router.get(
    "/api/jobs/{job}/files/{file}",
    dependencies=[Depends(_require_raw)],
    response_class=Response,
    responses={200: {"content": {_BYTES: {}}}},
)
def get_file(farm: TheFarm, job: Number, file: Number) -> Response:
    """A raw report, log or event log, byte for byte. Off loopback, this needs the token."""
    artifact, content = job_file(farm, job, file)
    # Always a download: a browser would run the scripts in an XML report that it displayed.
    name = quote(artifact.name.rpartition("/")[2].removesuffix(".gz"), safe="")
    return Response(content, media_type=_BYTES, headers={"Content-Disposition": f"attachment; filename*=UTF-8''{name}"})


@router.get("/jobs/{job}", include_in_schema=False)
def job_page(request: Request, raw: ShowsRaw, view: Annotated[JobView, Depends(get_job)]) -> HTMLResponse:
    return render(request, "job.html", view=view, raw=raw, origin=str(request.base_url).rstrip("/"))
