"""Passed at its baseline, skipped now."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import TypedDict

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion

from orchestrator.audit.claims import judge
from orchestrator.audit.context import Subject
from orchestrator.audit.facts import PACKAGES, PINS
from orchestrator.audit.rules.rule import SKIPS, Case, Flag, OutcomeRule, baseline_title, tests_phrase
from orchestrator.model.audits import Verdict
from orchestrator.model.baselines import FlatFacts
from orchestrator.model.facts import Facts
from orchestrator.model.findings import Finding, RunRef, Severity
from orchestrator.model.results import Outcome, Result


class Confirmation(TypedDict, total=False):
    confirmed_by: str | None
    """The fact that makes the reason true."""
    asked: list[str]
    """The pins and variables that made it so."""


class NewSkip(OutcomeRule[Confirmation]):
    name = "new-skip"
    topic = SKIPS
    explained = True

    def flags(self, case: Case) -> Iterator[Flag]:
        known: dict[tuple[object, ...], Confirmation] = {}
        for result, past in case.having(Outcome.SKIPPED):
            if past.passed:
                alike = case.subject.judge(result), past.passed
                if alike not in known:
                    known[alike] = _confirmation(case, result, past.passed)
                severity = Severity.MEDIUM if known[alike].get("asked") else Severity.HIGH
                severity = Severity.INFO if case.subject.stripped else severity
                yield Flag(result.id, severity, result, past.passed, known[alike])

    def merged(self, latest: Confirmation, every: Sequence[Confirmation]) -> Confirmation:
        return latest if all(every) else Confirmation()

    def remarks(self, finding: Finding) -> Iterator[tuple[str, str]]:
        details = self.details(finding)
        if fact := details.get("confirmed_by"):
            yield "confirmed", fact
        if asked := details.get("asked"):
            yield "asked for", ", ".join(asked)

    def headline(self, finding: Finding) -> str:
        passed, details = f"that passed in {baseline_title(finding)}", self.details(finding)
        phrase = tests_phrase(finding, f"{passed} is skipped", f"{passed} are skipped")
        if asked := details.get("asked"):
            return f"{phrase} for a true reason, which follows from {', '.join(asked)}"
        return f"{phrase} for a true reason" if details.get("confirmed_by") else phrase


def _confirmation(case: Case, result: Result, baseline: RunRef) -> Confirmation:
    judgement = case.subject.judge(result)
    if judgement.verdict is not Verdict.CONFIRMED:
        return Confirmation()
    asked = _deciding_requests(case.subject, result, case.facts_at(baseline))
    return Confirmation(confirmed_by=judgement.fact, asked=asked)


def _deciding_requests(subject: Subject, skip: Result, before: FlatFacts) -> list[str]:
    """The pins and variables whose undoing takes the facts' confirmation away. `before` is of the last pass."""
    facts, condition = subject.facts, skip.work.condition if skip.work else None

    def decides(packages: dict[str, str], variables: dict[str, str | None]) -> bool:
        undone = facts | Facts(packages=facts.get("packages", {}) | packages) if packages else facts
        undone = undone | Facts(env=facts.get("env", {}) | variables) if variables else undone
        return judge(skip.reason or "", undone, subject.skips, condition).verdict is not Verdict.CONFIRMED

    pins = [(text, {name: version}) for text, name, version in dict.fromkeys(_moved_by_pins(subject, before))]
    asked = [text for text, earlier in pins if decides(earlier, {})]
    for name, value in facts.get("env", {}).items():
        earlier = before.get(f"env.{name}", value)
        if name in subject.variables and earlier != value and decides({}, {name: earlier}):
            asked.append(f"{name}={value}")
    # A reason with two causes goes only with both.
    if not asked and len(pins) > 1 and decides({name: it for _, pin in pins for name, it in pin.items()}, {}):
        return [text for text, _ in pins]
    return asked


def _moved_by_pins(subject: Subject, before: FlatFacts) -> Iterator[tuple[str, str, str]]:
    """Each requirement that rules out the earlier version, with its package and that version.

    A package that is merely no longer asked for has no pin, and nor has an upgrade within the allowed range.
    """
    installed, python = subject.facts.get("packages", {}), subject.facts.get("python", "0")
    markers = {"python_full_version": python, "python_version": ".".join(python.split(".")[:2])}
    for requirement in (*map(Requirement, subject.requirements()), *_new_pins(subject.facts, before)):
        name, allowed = canonicalize_name(requirement.name), requirement.specifier
        earlier, now = before.get(PACKAGES + name), installed.get(name)
        try:
            is_moved = earlier and now and allowed.contains(now, True) and not allowed.contains(earlier, True)
        except InvalidVersion:
            continue
        if earlier and is_moved and (not requirement.marker or requirement.marker.evaluate(markers)):
            yield f"{name}{allowed}", name, earlier


def _new_pins(facts: Facts, before: FlatFacts) -> Iterator[Requirement]:
    """Files also hold pins for other environments. One that was there while the test passed isn't in force here."""
    earlier = before.get(PINS)
    for pin in sorted(set(facts.get("pins", ())).difference(earlier.split())) if earlier is not None else ():
        with suppress(InvalidRequirement):
            yield Requirement(pin)
