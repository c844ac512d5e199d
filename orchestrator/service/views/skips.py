"""Skip reasons, ranked by how many tests they hold back, with what the facts say of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.audit.advice import advise
from orchestrator.audit.context import Subject
from orchestrator.audit.keys import shapes_of
from orchestrator.model.audits import Judgement, Verdict
from orchestrator.model.baselines import NO_PAST
from orchestrator.model.investigations import Challenge
from orchestrator.model.records import Job
from orchestrator.model.results import Outcome
from orchestrator.service.comparisons import pasts_of
from orchestrator.service.farm import Farm
from orchestrator.service.findings.refresh import Subjects, audit_changes
from orchestrator.service.investigations.challenge import stale_skips
from orchestrator.service.views.parts import Paging, Searched, View, job_briefs, page_of
from orchestrator.service.views.results import NO_REASON
from orchestrator.service.views.scope import Scope, Scoped, jobs_in
from orchestrator.store import results
from orchestrator.store.database import Connection
from pytest_cuda_farm.nodeids import collector_hiding

REASONS_ON_A_PAGE = 50
STALE_SKIPS_SHOWN = 50
_GRAVEST_FIRST = [Verdict.CONTRADICTED, Verdict.UNKNOWN, Verdict.CONFIRMED]


class SkipsQuery(Scope, Searched):
    verdict: Verdict | None = None


@dataclass(frozen=True)
class ReasonVerdict:
    """What the facts of some environments say of a reason."""

    verdict: Verdict
    claim: str | None
    fact: str | None
    unlock: str | None
    inapplicable: bool
    environments: list[str]
    """By their short names."""
    ran_before: int = 0
    """How many of these skips are of tests that once ran in the same environment. `unlock` is for the others."""


@dataclass(frozen=True)
class RankedReason:
    suite: str
    reason: str
    """`*` stands for what varies from test to test."""
    skips: int
    """In all environments together."""
    readings: list[ReasonVerdict]
    """The gravest first."""


@dataclass(frozen=True)
class StaleSkipBrief:
    """A skip whose tests passed when `farm challenge` lifted it."""

    suite: str
    environment: str
    run: int
    location: str
    reason: str
    tests: tuple[str, ...]
    still_needed_by: int


@dataclass(frozen=True)
class SkipsView(View):
    scope: Scoped
    reasons: list[RankedReason]
    paging: Paging
    stale: list[StaleSkipBrief]
    """The largest, from the latest challenge of each suite and environment."""
    stale_count: int
    contradicted: int
    """How many reasons are, whatever the search."""


class _Skip(NamedTuple):
    environment: str
    judgement: Judgement


def skips_view(farm: Farm, query: SkipsQuery) -> SkipsView:
    groups: dict[tuple[str, str], list[_Skip]] = defaultdict(list)
    audit_changes(farm)
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, query)
        subjects = Subjects(farm, connection)
        loaded = {
            job.id: subjects.load(job, results.results_of(connection, job.id, outcome=Outcome.SKIPPED))
            for job in chosen
            if Outcome.SKIPPED in job.counts
        }
        for job, brief in zip(chosen, job_briefs(connection, chosen), strict=True):
            siblings = [it for it in loaded.values() if it.job.suite == job.suite and it.job.id != job.id]
            for reason, judgement in _judged(connection, loaded[job.id], siblings) if job.id in loaded else ():
                groups[job.suite, reason].append(_Skip(brief.short_environment, judgement))
    ranked = sorted(
        (RankedReason(suite, reason, len(skips), _readings(skips)) for (suite, reason), skips in groups.items()),
        key=lambda one: (-one.skips, one.suite, one.reason),
    )
    wanted = [one for one in ranked if _is_wanted(one, query)]
    stale = [skip for skip in _stale(stale_skips(farm), chosen) if query.finds(skip.reason, skip.location)]
    contradicted = sum(one.readings[0].verdict is Verdict.CONTRADICTED for one in ranked)
    shown, paging = page_of(wanted, query.page, REASONS_ON_A_PAGE)
    return SkipsView(scoped, shown, paging, stale[:STALE_SKIPS_SHOWN], len(stale), contradicted)


def _judged(connection: Connection, subject: Subject, siblings: Sequence[Subject]) -> Iterator[tuple[str, Judgement]]:
    shapes, pasts = shapes_of(subject.results.values()), pasts_of(connection, subject)
    # A skipped module has run if any test in it has.
    ran = (test for test, past in pasts.items() if past.ran and not past.gone) if subject.collectors else ()
    hidden = {it.id: pasts[test] for test in ran if (it := collector_hiding(test, subject.collectors))}
    for test, result in subject.results.items():
        past = hidden.get(test) or pasts.get(test, NO_PAST)
        yield shapes.get(test) or NO_REASON, advise(result, subject, past, siblings)


def _readings(skips: Sequence[_Skip]) -> list[ReasonVerdict]:
    alike: dict[tuple[Verdict, str | None], list[_Skip]] = defaultdict(list)
    for skip in skips:
        alike[skip.judgement.verdict, skip.judgement.fact].append(skip)
    return sorted(map(_reading, alike.values()), key=lambda reading: _GRAVEST_FIRST.index(reading.verdict))


def _reading(skips: Sequence[_Skip]) -> ReasonVerdict:
    it, every = skips[0].judgement, [skip.judgement for skip in skips]
    ran_before = sum(bool(each.ran_in) for each in every)
    # One test that ran here is enough to discredit a guess.
    is_discredited = ran_before and it.verdict is not Verdict.CONFIRMED
    unlock = None if is_discredited else next(filter(None, (each.unlock for each in every)), None)
    environments = list(dict.fromkeys(skip.environment for skip in skips))
    return ReasonVerdict(it.verdict, it.claim, it.fact, unlock, it.inapplicable, environments, ran_before)


def _is_wanted(ranked: RankedReason, query: SkipsQuery) -> bool:
    verdicts = {reading.verdict for reading in ranked.readings}
    return query.verdict in (None, *verdicts) and query.finds(ranked.reason, *(it.unlock for it in ranked.readings))


def _stale(challenges: Sequence[Challenge], chosen: Sequence[Job]) -> list[StaleSkipBrief]:
    shown = {(job.suite, job.environment.name) for job in chosen}
    found = [
        StaleSkipBrief(
            it.suite,
            it.environment,
            it.run.id,
            f"{skip.file}:{skip.line}",
            skip.reason,
            skip.tests,
            skip.still_needed_by,
        )
        for it in challenges
        if (it.suite, it.environment) in shown
        for skip in it.stale
    ]
    return sorted(found, key=lambda skip: -len(skip.tests))
