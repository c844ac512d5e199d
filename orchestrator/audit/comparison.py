"""What became of each test between two jobs."""

from collections import defaultdict
from collections.abc import Mapping

from orchestrator.audit.baselines.memory import remember
from orchestrator.audit.baselines.moves import find_changes
from orchestrator.audit.context import Subject
from orchestrator.audit.facts import differences
from orchestrator.audit.keys import shapes_of, wording
from orchestrator.model.audits import JobDiff, Transition
from orchestrator.model.baselines import Inheritance
from orchestrator.model.results import PASSING, Outcome, Result


def compare(before: Subject, after: Subject) -> JobDiff:
    # Remembering is half of the work, and nothing has moved where nothing is missing.
    is_any_missing = not before.results.keys() <= after.results.keys()
    moves = find_changes(remember(before, Inheritance(), ()), after).moves if is_any_missing else {}
    new_ids = {old: new for new, old in moves.items()}
    earlier = {new_ids.get(test, test): result for test, result in before.unfolded(after.results).items()}
    transitions, unchanged = transitions_of(earlier, after.unfolded(earlier), (before.is_full, after.is_full))
    return JobDiff(
        before.job, after.job, transitions, differences(before.flat_facts, after.flat_facts), moves, unchanged
    )


def transitions_of(
    earlier: Mapping[str, Result], later: Mapping[str, Result], are_full: tuple[bool, bool] = (True, True)
) -> tuple[list[Transition], int]:
    """Also how many tests are unchanged. A test is absent only from a side that is full."""
    shapes = shapes_of(result._replace(id=test) for test, result in earlier.items()) | shapes_of(later.values())
    groups: dict[tuple[Outcome | None, Outcome | None, str], dict[str, str]] = defaultdict(dict)
    unchanged = 0
    for test in sorted(earlier.keys() | later.keys()):
        old, new = earlier.get(test), later.get(test)
        if old and new and old.outcome is new.outcome:
            unchanged += 1
        elif (old or are_full[0]) and (new or are_full[1]):
            groups[old and old.outcome, new and new.outcome, shapes.get(test, "")][test] = _reason(new, old)
    transitions = [
        Transition(old, new, reasons.pop() if len(reasons := set(tests.values())) == 1 else shape, tuple(tests))
        for (old, new, shape), tests in groups.items()
    ]
    return sorted(transitions, key=_rank), unchanged


def _reason(*results: Result | None) -> str:
    return next((wording(result) for result in results if result and result.reason), "")


def _rank(transition: Transition) -> tuple[bool, bool, bool, int]:
    before, after = transition.before, transition.after
    return before not in PASSING, before is None, after in PASSING, -len(transition.tests)
