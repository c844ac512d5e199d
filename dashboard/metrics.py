"""The overview of a branch in Prometheus's text format."""

from collections.abc import Iterable, Iterator, Mapping

from orchestrator.model.results import Outcome
from orchestrator.service.views.overview import CellState, OverviewView

CONTENT_TYPE = "text/plain; version=0.0.4"
_ESCAPES = str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n"})

Sample = tuple[Mapping[str, str], float]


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
