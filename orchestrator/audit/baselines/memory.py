"""What is known of each test once a job has ended: all that the next job's audit needs."""

from collections import defaultdict
from collections.abc import Iterable
from datetime import timedelta

from orchestrator.audit.baselines.inheritance import combined
from orchestrator.audit.baselines.whereabouts import Idle
from orchestrator.audit.context import NO_WORD, Subject
from orchestrator.audit.rules import KEEPING_RULES, rule_named, rule_of
from orchestrator.model.baselines import NO_PAST, Flagged, Inheritance, Kept, Past, Pasts
from orchestrator.model.findings import Finding
from orchestrator.model.records import MAIN
from orchestrator.model.results import FAILING, PASSING, Outcome, Result, is_strict_xpass

DELETED_TESTS_KEPT = timedelta(days=90)
"""A deleted test that comes back within this time finds its baseline again."""


def remember(subject: Subject, taken: Inheritance, findings: Iterable[Finding]) -> Pasts:
    before = combined(taken, subject)
    results = subject.unfolded(test for test, past in before.items() if not past.gone)
    flags, deleted = _flags(findings, before, subject)
    pasts, idle = {}, Idle(subject)
    for test in taken.own.keys() | results.keys() | flags.keys():
        past, result = taken.own.get(test, NO_PAST), results.get(test)
        if result and result.outcome not in NO_WORD:
            kept = _kept_after(past, before.get(test, NO_PAST), result, subject)
            pasts[test] = _after(idle.seen(test, past), result, subject, tuple(flags.get(test, ())), kept)
        elif test in deleted:
            pasts[test] = past._replace(gone=subject.run, flagged=(), fate=None)
        elif not subject.is_full:
            pasts[test] = past
        elif result or test in flags or _is_owed(past, subject):
            flagged = tuple(flags.get(test, ()))
            is_same = flagged == past.flagged and not past.unplaced
            pasts[test] = past if is_same else past._replace(flagged=flagged, unplaced=False)
    return pasts


def _flags(findings: Iterable[Finding], before: Pasts, subject: Subject) -> tuple[dict[str, list[Flagged]], set[str]]:
    flags: dict[str, list[Flagged]] = defaultdict(list)
    deleted: set[str] = set()
    for finding in findings:
        rule = rule_of(finding)
        deleted.update(rule.deleted(finding))
        for test in finding.tests if rule.stays_open else ():
            earlier = [flagged for flagged in before.get(test, NO_PAST).flagged if flagged.rule == rule.name]
            since = earlier[0].since if earlier else subject.run
            is_same = earlier and earlier[0].key == finding.key
            flags[test].append(earlier[0] if is_same else Flagged(finding.rule, finding.key, since))
    return flags, deleted


def _is_owed(past: Past, subject: Subject) -> bool:
    if past.gone:
        return subject.run.at - past.gone.at < DELETED_TESTS_KEPT.total_seconds()
    return bool(past.ran) or (past.settled and subject.branch != MAIN)


def _after(past: Past, result: Result, subject: Subject, flagged: tuple[Flagged, ...], kept: dict[str, Kept]) -> Past:
    run, lock = subject.run, subject.lock
    flagged += tuple(each for each in past.flagged if rule_named(each.rule).outlasts(result, subject))
    past = past._replace(
        failed_on=past.failed_on if past.failed_on == lock else None,
        fate=None,
        home=None,
        flagged=flagged,
        unplaced=past.unplaced and not subject.is_full,
        gone=None,
        moved_to=None,
        kept=kept,
    )
    if result.outcome in PASSING:
        return past._replace(passed=run, ran=run, passed_on=lock, failed=None, settled=False, accepted=None)
    if result.outcome is Outcome.XFAILED:
        return past._replace(ran=run)
    if result.outcome not in FAILING:
        return past
    if not result.collector:
        return past._replace(ran=run, failed=past.failed if is_strict_xpass(result) else run, failed_on=lock)
    # A collection error also hides tests that were skipped or xfailed all along. They haven't failed.
    was_unmarked = past.failed or (past.passed and past.passed == past.ran)
    return past._replace(failed=run) if was_unmarked or result.id in subject.collectors else past


def _kept_after(own: Past, with_main: Past, result: Result, subject: Subject) -> dict[str, Kept]:
    """A baseline that stands in from main isn't copied, so the branch goes on following main's."""
    kept = {}
    for rule in KEEPING_RULES:
        before = with_main.kept.get(rule.baseline)
        after = rule.remember(before, result, subject)
        if after and (after != before or rule.baseline in own.kept):
            kept[rule.baseline] = after
    return kept
