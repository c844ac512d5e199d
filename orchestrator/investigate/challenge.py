"""Decides which skips may be lifted, and what became of each test."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from orchestrator.audit.claims import judge
from orchestrator.model.audits import Verdict
from orchestrator.model.facts import Facts
from orchestrator.model.investigations import SkipSite, Trial, TrialVerdict
from orchestrator.model.job import JobSpec
from orchestrator.model.names import matches
from orchestrator.model.results import PASSING, Outcome, Result
from pytest_cuda_farm.nodeids import collector_hiding, collectors_over

INSTRUMENT = "lifting"
NOT_SELECTED = "it wasn't selected"
NOT_REACHED = "the scratch job didn't reach it"
ON_A_GPU = "on a GPU, a skip is lifted only if --test or --reason selects it, or the facts contradict it"


@dataclass(frozen=True)
class Selection:
    """Patterns. Where both kinds are given, a test must match both."""

    tests: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return bool(self.tests or self.reasons)

    def includes(self, skipped: Result) -> bool:
        by_reason = not self.reasons or any(matches(pattern, skipped.reason or "") for pattern in self.reasons)
        return by_reason and (not self.tests or names_test(self.tests, skipped.id))


@dataclass(frozen=True)
class Lifts:
    allowed: dict[str, str | None]
    """The tests to try, each with the one reason whose skips may be lifted, or None for all its conditional skips."""
    refused: dict[str, str]
    """The other skipped tests, and why."""


def names_test(patterns: Sequence[str], test: str) -> bool:
    """A pattern may name a test without its parameters, or its class, file or folder, each by the end of its id."""
    spellings = [test, test.partition("[")[0], *filter(None, collectors_over(test))]
    tidy = (pattern.removeprefix("./").rstrip("/") for pattern in patterns)
    readings = [start + pattern for pattern in tidy for start in ("", "*/", "*::")]
    return any(matches(reading, spelling) for reading in readings for spelling in spellings)


def choose_lifts(skipped: Sequence[Result], spec: JobSpec, facts: Facts, selection: Selection) -> Lifts:
    skips, lifts = spec.suite.skips, Lifts({}, {})
    is_careful = not selection and bool(spec.gpus or (facts.get("gpus") and not facts.get("simulator")))

    def is_false(result: Result) -> bool:
        condition = result.work.condition if result.work else None
        return judge(result.reason or "", facts, skips, condition).verdict is Verdict.CONTRADICTED

    for result in skipped:
        if names_test(skips.never_lift, result.id):
            lifts.refused[result.id] = "the suite lists it under skips.never_lift"
        elif not selection.includes(result):
            lifts.refused[result.id] = NOT_SELECTED
        elif result.collector:
            lifts.refused[result.id] = "it skips itself at import, so there is no condition to lift"
        elif is_careful and not is_false(result):
            lifts.refused[result.id] = ON_A_GPU
        else:
            lifts.allowed[result.id] = (result.reason or "") if is_careful or selection.reasons else None
    return lifts


def lifting_spec(spec: JobSpec, lifts: Lifts, timeout: float) -> JobSpec:
    pytest = spec.suite.pytest.model_copy(update={"timeout": timeout})
    return spec.model_copy(
        update={
            "suite": spec.suite.model_copy(update={"pytest": pytest}),
            # Most lifted tests fail, which mustn't stop the others.
            "pytest_args": (*spec.pytest_args, "--maxfail=0", "--tb=line"),
            "only": tuple(lifts.allowed),
            "instruments": {INSTRUMENT: lifts.allowed},
        }
    )


def trials_from(skipped: Sequence[Result], lifts: Lifts, rerun: Sequence[Result], notes: list[Any]) -> list[Trial]:
    noted = {note["id"]: note for note in notes}
    results = {result.id: result for result in rerun}
    collectors = {result.id: result for result in rerun if result.collector}
    trials = []
    for result in skipped:
        test, note = result.id, noted.get(result.id)
        verdict, why, quote = TrialVerdict.NOT_TRIED, lifts.refused.get(test), None
        if why is None:
            verdict, why, quote = _judged(results.get(test) or collector_hiding(test, collectors), note)
        sites = tuple(dict.fromkeys(SkipSite(**site) for site in note["skips"])) if note else ()
        obstacle = why if quote and verdict is TrialVerdict.NOT_TRIED else None
        trials.append(Trial(test, verdict, result.reason, f"{why}: {quote}" if quote else why, sites, obstacle))
    return trials


def with_earlier(trials: Sequence[Trial], earlier: Sequence[Trial], *, partial: bool) -> tuple[Trial, ...]:
    """What a narrow or broken challenge didn't look at keeps the verdict that it had."""
    known = {trial.id: trial for trial in earlier}

    def best(trial: Trial) -> Trial:
        before = known.pop(trial.id, trial)
        return before if trial.why in (NOT_SELECTED, NOT_REACHED, ON_A_GPU) and before.reason == trial.reason else trial

    kept = list(map(best, trials))
    return (*kept, *(known.values() if partial else ()))


def _judged(result: Result | None, note: Mapping[str, Any] | None) -> tuple[TrialVerdict, str | None, str | None]:
    """The verdict, why, and the test's own words."""
    if note and note["refusal"]:
        return TrialVerdict.NOT_TRIED, note["refusal"], None
    if result is None or result.outcome in (Outcome.NOT_RUN, Outcome.DESELECTED):
        return TrialVerdict.NOT_TRIED, NOT_REACHED, None
    reason = (result.reason or "no reason given").partition("\n")[0]
    if note is None:
        return TrialVerdict.NOT_TRIED, f"{result.outcome} before its skip was lifted", reason
    if result.outcome is Outcome.SKIPPED or (result.outcome is Outcome.XFAILED and reason.startswith("[NOTRUN]")):
        return TrialVerdict.NOT_TRIED, "with its skip lifted, it skips again", reason
    if result.outcome in PASSING:
        return TrialVerdict.PASSES, None, None
    return TrialVerdict.FAILS, str(result.outcome), reason
