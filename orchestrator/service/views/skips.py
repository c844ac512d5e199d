"""Skip reasons, ranked by how many tests they hold back, with what the facts say of each."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from orchestrator.audit.keys import shapes_of
from orchestrator.model.audits import Judgement, Verdict
from orchestrator.model.investigations import Challenge
from orchestrator.model.records import Job
from orchestrator.model.results import Outcome
from orchestrator.service.farm import Farm
from orchestrator.service.findings.refresh import Subjects
from orchestrator.service.investigations.challenge import stale_skips
from orchestrator.service.views.parts import Paging, Searched, View, job_briefs, page_of
from orchestrator.service.views.results import NO_REASON
from orchestrator.service.views.scope import Scope, Scoped, jobs_in
from orchestrator.store import results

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
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, query)
        subjects = Subjects(farm, connection)
        for job, brief in zip(chosen, job_briefs(connection, chosen), strict=True):
            for reason, judgement in _judged(subjects, job):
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


def _judged(subjects: Subjects, job: Job) -> Iterator[tuple[str, Judgement]]:
    if Outcome.SKIPPED not in job.counts:
        return
    skipped = results.results_of(subjects.connection, job.id, outcome=Outcome.SKIPPED)
    subject = subjects.load(job, skipped)
    shapes = shapes_of(skipped)
    yield from ((shapes.get(result.id) or NO_REASON, subject.judge(result)) for result in skipped)


def _readings(skips: Sequence[_Skip]) -> list[ReasonVerdict]:
    alike: dict[tuple[Verdict, str | None], ReasonVerdict] = {}
    for environment, it in dict.fromkeys(skips):
        first = ReasonVerdict(it.verdict, it.claim, it.fact, it.unlock, it.inapplicable, [])
        environments = alike.setdefault((it.verdict, it.fact), first).environments
        if environment not in environments:
            environments.append(environment)
    return sorted(alike.values(), key=lambda reading: _GRAVEST_FIRST.index(reading.verdict))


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
