"""Decides which test to trace, and makes an explanation of what the trace noted."""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

from orchestrator.audit.context import PROGRAMMING_ERRORS
from orchestrator.model.findings import Handled
from orchestrator.model.investigations import Caught, Excerpt, Explanation
from orchestrator.model.job import JobSpec
from orchestrator.model.records import Job
from orchestrator.model.results import Result
from pytest_cuda_farm.nodeids import collector_hiding

INSTRUMENT = "explaining"
MOST_MESSAGES_PER_LINE = 5
MOST_IN_A_FINDING = 3


def result_for(test: str, results: Sequence[Result]) -> Result | None:
    """Its own, or that of the collector that hid it."""
    own = next((result for result in results if result.id == test), None)
    return own or collector_hiding(test, {result.id: result for result in results if result.collector})


def results_like(name: str, results: Sequence[Result]) -> list[Result]:
    """For a test that is named by the end of its id, or without its parameters."""

    def is_named(test: str) -> bool:
        spellings = test, test.partition("[")[0]
        return any(spelling == name or spelling.endswith((f"::{name}", f"/{name}")) for spelling in spellings)

    return [result for result in results if is_named(result.id)]


def tracing_spec(spec: JobSpec, test: str, skipped: Result) -> JobSpec:
    """Alone in its process, the test meets no answer that a probe cached for an earlier one."""
    pytest = spec.suite.pytest.model_copy(update={"workers": 0})
    return spec.model_copy(
        update={
            "suite": spec.suite.model_copy(update={"pytest": pytest}),
            "only": tuple(dict.fromkeys([test, skipped.id])),
            "instruments": {INSTRUMENT: {"test": test, "skipped": skipped.id}},
        }
    )


def explanation_from(test: str, job: Job, skipped: Result, rerun: Result | None, notes: list[Any]) -> Explanation:
    noted = notes[-1] if notes else {"condition": None, "source": [], "handled": []}
    caught = [
        Caught(Handled(each["type"], each["message"], each["file"], each["line"]), each["at_import"], each["distance"])
        for each in noted["handled"]
    ]
    source = tuple(Excerpt(**excerpt) for excerpt in noted["source"])
    return Explanation(test, job, skipped, rerun, noted["condition"], source, _each_once(caught))


def culprits(explanation: Explanation, *, has_cause: bool = False) -> list[Handled]:
    """The few that belong in a run's report: the nearest to the condition, and programming errors behind it.

    With `has_cause`, the finding already names an exception. A trace has no baseline, so an error at import that
    doesn't bear on the condition may have been caught all along.
    """
    related = [each for each in explanation.caught if each.distance is not None]
    chosen = [
        each.handled
        for each in related or [it for it in explanation.caught if not (has_cause and it.at_import)]
        if each.handled.type in PROGRAMMING_ERRORS or (related and each.distance == related[0].distance)
    ]
    return chosen[:MOST_IN_A_FINDING]


def _each_once(caught: list[Caught]) -> tuple[Caught, ...]:
    def rank(each: Caught) -> tuple[float, bool]:
        return math.inf if each.distance is None else each.distance, each.handled.type not in PROGRAMMING_ERRORS

    kept: dict[Handled, Caught] = {}
    per_line: Counter[tuple[object, ...]] = Counter()
    for each in sorted(caught, key=rank):
        line = each.handled.type, each.handled.file, each.handled.line
        if each.handled not in kept and per_line[line] < MOST_MESSAGES_PER_LINE:
            kept[each.handled] = each
            per_line[line] += 1
    return tuple(kept.values())
