"""For machines that watch the farm: the health check, Prometheus metrics and the badge."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from fastapi.responses import PlainTextResponse

from dashboard.access import TheFarm
from dashboard.rendering import render
from orchestrator.model.findings import Severity
from orchestrator.model.results import Outcome
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.views.documents.server import HealthDocument
from orchestrator.service.views.overview import CellState, OverviewView, overview_view
from orchestrator.service.views.scope import BranchScope

RED, AMBER, GREY, GREEN = "#b42318", "#946200", "#5f6b7a", "#1a7f45"
_BADGES = {
    CellState.INCOMPLETE: ("incomplete", RED),
    CellState.FAILING: ("failing", RED),
    CellState.STALE: ("stale", AMBER),
    CellState.ALL_SKIPPED: ("all skipped", AMBER),
    CellState.PARTIAL: ("partial", GREY),
    CellState.RUNNING: ("running", GREY),
    CellState.NO_HISTORY: ("no history", GREY),
    CellState.CLEAN: ("nothing hidden", GREEN),
}
_PROMETHEUS = "text/plain; version=0.0.4"
_SVG = "image/svg+xml"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})

Sample = tuple[Mapping[str, str], float]
router = APIRouter(tags=["Monitoring"])


@dataclass(frozen=True)
class Badge:
    label: str
    message: str
    colour: str


def badge_of(view: OverviewView) -> Badge:
    label = view.scope.suite or "cuda-farm"
    if view.state is None:
        return Badge(label, "never ran", GREY)
    if view.state is CellState.FINDINGS:
        return Badge(label, f"{view.problem_counts[Severity.HIGH]} high", RED)
    return Badge(label, *_BADGES[view.state])


def metrics_of(view: OverviewView) -> str:
    branch = {"branch": view.scope.branch}
    cells = [(branch | {"suite": cell.suite, "environment": cell.environment}, cell) for cell in view.cells]
    gauges: dict[tuple[str, str], Iterable[Sample]] = {
        ("tests", "Results of the latest job, by outcome."): (
            (labels | {"outcome": outcome}, cell.latest.counts.get(outcome, 0))
            for labels, cell in cells
            for outcome in Outcome
        ),
        ("cell_state", "1 for the state that the matrix shows."): (
            (labels | {"state": state}, state is cell.state) for labels, cell in cells for state in CellState
        ),
        ("cell_high_problems", "Open problems of high severity."): ((labels, cell.high) for labels, cell in cells),
        ("last_run_timestamp_seconds", "When the run of the latest job began."): (
            (labels, cell.latest.started_at.timestamp()) for labels, cell in cells
        ),
        ("open_problems", "Open problems, by severity."): (
            (branch | {"severity": severity}, count) for severity, count in view.problem_counts.items()
        ),
        ("sweep_overdue", "1 where the newest slot of a sweep has no run."): (
            ({"sweep": sweep["name"]}, sweep["overdue"]) for sweep in view.sweeps
        ),
    }
    return "".join(line for (name, about), samples in gauges.items() for line in _gauge(f"farm_{name}", about, samples))


def _gauge(name: str, about: str, samples: Iterable[Sample]) -> Iterator[str]:
    yield f"# HELP {name} {about}\n# TYPE {name} gauge\n"
    for labels, value in samples:
        spelled = ",".join(f'{label}="{text.translate(_ESCAPES)}"' for label, text in labels.items())
        yield f"{name}{{{spelled}}} {value:.0f}\n"


@router.get("/healthz")
async def get_health() -> HealthDocument:
    """Answers while the server is up, however busy it is."""
    return {"format": FORMAT_VERSION, "status": "ok"}


@router.get("/metrics", response_class=PlainTextResponse)
def get_metrics(farm: TheFarm, query: Annotated[BranchScope, Query()]) -> Response:
    """The overview of a branch, in Prometheus's text format."""
    return Response(metrics_of(overview_view(farm, query)), media_type=_PROMETHEUS)


@router.get("/badge.svg", response_class=Response, responses={200: {"content": {_SVG: {}}}})
def get_badge(request: Request, farm: TheFarm, query: Annotated[BranchScope, Query()]) -> Response:
    """The worst state in the matrix, or in the chosen suite and environment."""
    drawn = render(request, "badge.svg", badge=badge_of(overview_view(farm, query))).body
    return Response(drawn, media_type=_SVG, headers={"Cross-Origin-Resource-Policy": "cross-origin"})
