"""Groups the tests that ran nowhere by what would unlock them, and finds the environments that suffice."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from orchestrator.audit.advice import advise
from orchestrator.audit.context import Subject
from orchestrator.audit.idle_checks import check_coverage
from orchestrator.audit.keys import steady, wording
from orchestrator.model.audits import Cover, Gap, GapKind, SuiteCoverage, Verdict
from orchestrator.model.baselines import NO_PAST, Past, Pasts
from orchestrator.model.results import Outcome, Result

MAX_SEARCH_STEPS = 20_000

_KINDS = list(GapKind)


def suite_coverage(subjects: Sequence[Subject], pasts: Sequence[Pasts]) -> SuiteCoverage:
    """Of one suite's jobs in one run, each with what earlier runs knew of its tests."""
    where: dict[str, set[str]] = defaultdict(set)
    for subject in subjects:
        for test in subject.executed:
            where[test].add(subject.job.environment.name)
    return SuiteCoverage(
        suite=subjects[0].job.suite,
        environments=tuple(subject.job.environment.name for subject in subjects),
        executed=len(where),
        gaps=_gaps(subjects, where.keys(), pasts),
        cover=smallest_cover({frozenset(environments) for environments in where.values()}),
        checks=check_coverage(subjects),
    )


def smallest_cover(needs: Collection[frozenset[str]]) -> Cover:
    """The fewest environments that include one of each set. A greedy answer is improved until it can't be."""
    best = _greedy(needs)
    pending: list[tuple[tuple[str, ...], list[frozenset[str]]]] = [((), list(needs))]
    for _ in range(MAX_SEARCH_STEPS):
        if not pending:
            break
        chosen, unmet = pending.pop()
        if not unmet:
            best = min(best, chosen, key=len)
        elif len(chosen) + 1 < len(best):
            for name in sorted(min(unmet, key=lambda need: (len(need), sorted(need))), reverse=True):
                pending.append(((*chosen, name), [need for need in unmet if name not in need]))
    return Cover(tuple(sorted(best)), smallest=not pending)


def _greedy(needs: Collection[frozenset[str]]) -> tuple[str, ...]:
    chosen = []
    while needs:
        counts = Counter(name for need in needs for name in need)
        chosen.append(max(sorted(counts), key=counts.__getitem__))
        needs = [need for need in needs if chosen[-1] not in need]
    return tuple(chosen)


def _gaps(subjects: Sequence[Subject], executed: Collection[str], pasts: Sequence[Pasts]) -> list[Gap]:
    known = {test for subject in subjects for test, result in subject.results.items() if not result.collector}
    known |= {test for its in pasts for test, past in its.items() if not past.gone}
    readings: dict[str, list[tuple[GapKind, bool, str, str]]] = defaultdict(list)
    for subject, its in zip(subjects, pasts, strict=True):
        siblings = [other for other in subjects if other is not subject]
        for test, result in subject.unfolded(known).items():
            if test not in executed and (result.outcome is not Outcome.DESELECTED or not subject.job.partial):
                past = its.get(test, NO_PAST)
                readings[test].append((*_reading(result, subject, past, siblings), wording(result)))
    groups: dict[tuple[GapKind, str], dict[str, str]] = defaultdict(dict)
    for test, its_readings in sorted(readings.items()):
        # Where environments give different reasons, the most useful reading stands.
        kind, _, title, reason = min(its_readings, key=lambda reading: (_KINDS.index(reading[0]), *reading[1:3]))
        groups[kind, title][test] = reason
    gaps = [
        Gap(kind, title, tuple(dict.fromkeys(map(steady, filter(None, tests.values())))), tuple(tests))
        for (kind, title), tests in groups.items()
    ]
    return sorted(gaps, key=lambda gap: (_KINDS.index(gap.kind), -len(gap.tests), gap.title))


def _reading(result: Result, subject: Subject, past: Past, siblings: Sequence[Subject]) -> tuple[GapKind, bool, str]:
    """The kind, whether other results show that this reason isn't the obstacle, and the title."""
    if result.outcome is Outcome.DESELECTED:
        return GapKind.UNKNOWN, False, "deselected"
    if result.outcome is not Outcome.SKIPPED:
        return GapKind.BROKEN, False, "a collection error" if result.collector else "left without an outcome"
    advice, reason = advise(result, subject, past, siblings), steady(wording(result)) or "no reason given"
    if advice.inapplicable:
        return GapKind.INAPPLICABLE, False, advice.claim or reason
    if advice.verdict is Verdict.CONTRADICTED:
        return GapKind.CONTRADICTED, False, reason
    if advice.ran_in:
        return GapKind.LOST, False, f"{reason} (ran in {advice.ran_in.title})"
    return (GapKind.UNLOCKABLE, False, advice.unlock) if advice.unlock else (GapKind.UNKNOWN, advice.in_vain, reason)
