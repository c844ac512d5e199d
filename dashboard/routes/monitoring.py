"""For machines that watch the farm: the health check, Prometheus metrics and the badge."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse

from dashboard.badge import badge_of
from dashboard.metrics import CONTENT_TYPE, metrics_of
from dashboard.rendering import render
from dashboard.site import TheFarm
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.documents import Document
from orchestrator.service.views.overview import overview_view
from orchestrator.service.views.scopes import BranchScope

router = APIRouter(tags=["Monitoring"])
_SVG = "image/svg+xml"


@router.get("/healthz")
async def get_health() -> Document:
    """Answers while the server is up, however busy it is."""
    return {"format": FORMAT_VERSION, "status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(farm: TheFarm, query: Annotated[BranchScope, Query()]) -> Response:
    """The overview of a branch, in Prometheus's text format."""
    return Response(metrics_of(overview_view(farm, query)), media_type=CONTENT_TYPE)


@router.get("/badge.svg", response_class=Response, responses={200: {"content": {_SVG: {}}}})
def get_badge(request: Request, farm: TheFarm, query: Annotated[BranchScope, Query()]) -> Response:
    """The worst state in the matrix, or in the chosen suite and environment."""
    drawn = render(request, "badge.svg", badge=badge_of(overview_view(farm, query))).body
    return Response(drawn, media_type=_SVG, headers={"Cross-Origin-Resource-Policy": "cross-origin"})
