"""What the badge says of a branch."""

from dataclasses import dataclass

from orchestrator.model.findings import Severity
from orchestrator.service.views.overview import CellState, OverviewView

RED, AMBER, GREY, GREEN = "#b42318", "#946200", "#5f6b7a", "#1a7f45"
_WORDS = {
    CellState.INCOMPLETE: ("incomplete", RED),
    CellState.FAILING: ("failing", RED),
    CellState.STALE: ("stale", AMBER),
    CellState.ALL_SKIPPED: ("all skipped", AMBER),
    CellState.PARTIAL: ("partial", GREY),
    CellState.RUNNING: ("running", GREY),
    CellState.NO_HISTORY: ("no history", GREY),
    CellState.CLEAN: ("nothing hidden", GREEN),
}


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
    return Badge(label, *_WORDS[view.state])
