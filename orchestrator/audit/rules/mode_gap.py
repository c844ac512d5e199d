"""Passes in one environment. In another with the same device it does less, or doesn't run for no confirmed reason."""

from collections.abc import Iterator, Sequence

from orchestrator.audit import work
from orchestrator.audit.context import Subject
from orchestrator.audit.outlines import Site
from orchestrator.audit.rules.rule import ABSENT, DESELECTED, SKIPS, Case, Flag, Rule, tests_phrase
from orchestrator.audit.work import Bypass
from orchestrator.model.audits import Verdict
from orchestrator.model.baselines import Past
from orchestrator.model.findings import Finding, Severity
from orchestrator.model.results import PASSING, Outcome, Result

MAX_ENVIRONMENTS_NAMED = 2
NO_LAUNCH = "nothing was launched"


class Peers(Bypass):
    passes_in: list[str]


class ModeGap(Rule[Peers]):
    name = "mode-gap"
    topic = SKIPS
    across_environments = True

    def flags(self, case: Case) -> Iterator[Flag]:
        subject = case.subject
        if not subject.is_full:
            return
        device = subject.job.environment.device
        peers = [peer for peer in case.siblings if peer.is_full and peer.job.environment.device == device]
        for test in {test for peer in peers for test in peer.executed - subject.executed}:
            passes_in = sorted(peer.job.environment.name for peer in peers if _passes(test, peer))
            if passes_in and (reason := _unexplained(test, subject)):
                yield Flag(test, Severity.MEDIUM, reason, details=Peers(passes_in=passes_in))
        for result, past in case.having(*PASSING) if peers else ():
            busier = [
                peer for peer in peers if _passes(result.id, peer) and peer.results[result.id].work != result.work
            ]
            if flag := _fewer_checks(result, past, subject, busier) or _no_launches(result, busier):
                yield flag

    def headline(self, finding: Finding) -> str:
        others = self.details(finding)["passes_in"]
        where = " and ".join(others) if len(others) <= MAX_ENVIRONMENTS_NAMED else f"{len(others)} other environments"
        if finding.reason == NO_LAUNCH:
            return f"{tests_phrase(finding, 'launches', 'launch')} kernels in {where} but none here"
        if "checks" in self.details(finding):
            return f"{tests_phrase(finding, 'passes', 'pass')} here without checks that run in {where}"
        return tests_phrase(finding, f"passes in {where} but doesn't", f"pass in {where} but don't") + " run here"

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        return work.remarks(self.details(finding))

    def merged(self, latest: Peers, every: Sequence[Peers]) -> Peers:
        merged: Peers = {**latest, "passes_in": sorted({name for each in every for name in each["passes_in"]})}
        return {**merged, "checks": work.all_checks(latest, every)} if "checks" in latest else merged

    def outlasts(self, result: Result, subject: Subject) -> bool:
        """A job that isn't full looks for no gaps, so only a pass closes one."""
        return not subject.is_full and result.outcome not in PASSING


def _passes(test: str, peer: Subject) -> bool:
    return test in peer.executed and peer.results[test].outcome in PASSING


def _fewer_checks(result: Result, past: Past, subject: Subject, peers: Sequence[Subject]) -> Flag | None:
    """Where each side runs checks that the other doesn't, the test adapts to its environment, which is no gap."""
    if not peers or not (here := subject.code.passage(result)):
        return None
    seen = work.seen_in(past.kept.get(work.CHECKS_BASELINE))
    gaps: dict[str, list[Site]] = {}
    for peer in peers:
        there = peer.code.passage(peer.results[result.id])
        if not there or not here.ran < there.ran:
            continue
        sites = [
            site
            for token in sorted(there.ran - here.ran)
            if (site := here.sites.get(token)) and (detour := here.detour(site)) and not detour.by_chance
            if not here.may_be_elsewhere(site) and not here.ran_once(site)
            if work.record_of(seen, token).returns < work.UNSTABLE
        ]
        if sites:
            gaps[peer.job.environment.name] = sites
    if not gaps:
        return None
    widest = max(gaps.values(), key=len)
    own = sum(site.routine is here.test for site in widest)
    own_run = len(here.ran.intersection(here.test.as_test))
    # Many tests have a check or two that suit only one mode or CUDA major.
    is_most = len(widest) >= len(here.ran) or own >= own_run
    reason, location, details = work.bypass(here, widest, None if is_most else "most of its checks run here too")
    severity = Severity.MEDIUM if is_most else Severity.INFO
    handled = work.swallowed(result, past, subject)
    return Flag(result.id, severity, reason, None, {**details, "passes_in": sorted(gaps)}, location, handled)


def _no_launches(result: Result, peers: Sequence[Subject]) -> Flag | None:
    if not result.work or result.work.all_launches != 0:
        return None
    launching = [peer for peer in peers if (done := peer.results[result.id].work) and done.launches]
    details = Peers(passes_in=sorted(peer.job.environment.name for peer in launching))
    return Flag(result.id, Severity.MEDIUM, NO_LAUNCH, details=details) if launching else None


def _unexplained(test: str, subject: Subject) -> Result | str | None:
    result = subject.result_for(test)
    if result is None:
        return ABSENT
    if result.outcome is Outcome.DESELECTED:
        return DESELECTED
    if result.outcome is not Outcome.SKIPPED:
        return None
    judgement = subject.judge(result)
    return None if judgement.verdict is Verdict.CONFIRMED or judgement.inapplicable else result
