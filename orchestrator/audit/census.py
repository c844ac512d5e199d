"""What tells a new test from one that no job has looked for yet: the record that a full job came before.

Pasts are by test, so one test of the job carries it. It also lists the job's dead tests, which have no results.
"""

from typing import cast

from pydantic import JsonValue

from orchestrator.audit.context import Subject
from orchestrator.audit.dead_tests import DeadTest, dead_tests
from orchestrator.model.baselines import CENSUS, Kept, Pasts
from orchestrator.model.results import Result
from pytest_cuda_farm.nodeids import collector_hiding, parts_of

Dead = dict[str, bool]
"""By id, whether it was new when it was first found."""


def last_census(pasts: Pasts) -> Kept | None:
    return max(
        (past.kept[CENSUS] for past in pasts.values() if CENSUS in past.kept), key=lambda it: it.run, default=None
    )


def census_after(kept: Kept | None, result: Result, subject: Subject) -> Kept | None:
    if not subject.is_full:
        return kept
    if result.id != subject.first_test:
        return None
    seen = None
    if subject.outlines:
        seen = {test: new for test, new in dead_at(kept).items() if collector_hiding(test, subject.collectors)}
        seen |= newness(dead_in(subject), kept)
    return kept if kept and kept.seen == seen else Kept(subject.run, cast(JsonValue, seen))


def dead_in(subject: Subject) -> list[DeadTest]:
    """A plugin or a conftest may collect what pytest alone wouldn't, so the results have the last word."""
    found = [it for it in dead_tests(subject.outlines.values()) if not collector_hiding(it.id, subject.collectors)]
    if not found:
        return []
    collected = {"::".join(parts_of(test)[:2]) for test in subject.results}
    ran = {result.work.function for result in subject.results.values() if result.work}
    return [
        it
        for it in found
        if it.stray.kind == "shadowed" or not (it.id in collected or f"{it.file}::{it.stray.name}" in ran)
    ]


def newness(dead: list[DeadTest], census: Kept | None) -> Dead:
    """Nothing is new unless the last full job recorded its files. One that moved or was renamed stays as it was."""
    if census is None or census.seen is None:
        return {it.id: False for it in dead}
    before, now = dead_at(census), {it.id for it in dead}
    left = {parts_of(test).function: new for test, new in before.items() if test not in now}
    return {test: before.get(test, left.get(parts_of(test).function, True)) for test in sorted(now)}


def dead_at(census: Kept | None) -> Dead:
    return cast(Dead, census.seen or {}) if census else {}
