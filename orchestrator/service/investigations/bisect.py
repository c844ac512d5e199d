"""Searches for a finding's culprit, one scratch run a step, and keeps the steps and the result with the finding."""

import math
import time
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from filelock import FileLock, Timeout

from orchestrator.audit.context import Subject
from orchestrator.audit.definitions import read_definitions
from orchestrator.audit.facts import PACKAGES, differences
from orchestrator.audit.rules import rule_of
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.endings import Ending
from orchestrator.environments.cache import digest, exclusive
from orchestrator.environments.interpreter import KEPT_VARIABLES
from orchestrator.investigate.bisect.search import decide, listed
from orchestrator.investigate.bisect.space import End, JobSpace
from orchestrator.investigate.bisect.verdicts import judge, sample_of
from orchestrator.model.baselines import Definitions, FlatFacts
from orchestrator.model.errors import BadInput, FarmError, Unavailable
from orchestrator.model.findings import Culprit, CulpritKind, Evidence, Finding, RunRef, Severity, State
from orchestrator.model.investigations import Bisection, Point, Probe, Scope, Step, StepVerdict
from orchestrator.model.job import Status
from orchestrator.model.records import Job, Run
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_run
from orchestrator.service.findings.refresh import Subjects, source_key
from orchestrator.service.findings.settlements import find_findings
from orchestrator.service.investigations.scratch import run_scratch, was_stopped
from orchestrator.service.runs.reruns import ran_here
from orchestrator.store import audits, bisections, jobs, lineage
from orchestrator.store.database import Connection

REPEATS, REPEATS_FOR_FAILURES = 3, 5
"""Failures are flaky more often than skips are."""
WALL_TIMES = 3
"""Builds and queues cost no GPU, but a budget also ends after this many times its minutes have passed."""

_OUT_OF_TIME = Ending(Status.CANCELLED, "The time for bisections ran out")
_SET_BY_STEPS = ("revision", "source")
_WORKERS = "suite.pytest.workers"


class _Stopped(Exception):
    """By a person, or because the farm shuts down."""


def bisect_finding(
    farm: Farm, key: str, run: Run | None, watcher: Watcher, *, again: bool = False
) -> tuple[Finding, Bisection]:
    """Goes on with an unfinished search, and returns a finished one as it is if it has a culprit.

    `watcher.stored` gets the finding's run once the request is known to be sound, so a server can answer then.
    """
    run, findings = find_findings(farm, [key], run)
    finding = min(findings, key=_rank)
    if not is_searchable(finding):
        raise BadInput(f"{key}: the rule {finding.rule} compares with no baseline, so there is no change to search")
    stored = stored_bisection(farm, finding)
    if stored and stored.culprits and not again:
        watcher.stored(run)
        return finding, stored
    with _alone(farm, finding):
        search = _search(farm, run, finding, watcher, resume=not again)
        if isinstance(search, Bisection):
            watcher.stored(run)
            return finding, search
        _store(farm, [finding], search.unfinished())
        watcher.stored(run)
        try:
            return finding, search.go_on()
        except _Stopped:
            return finding, search.unfinished()


def bisect_within(farm: Farm, run: Run, minutes: float, watcher: Watcher) -> list[tuple[Finding, Bisection]]:
    """One search for each high problem that has had none, new ones first. Returns those that it worked on.

    Each gets an equal share of what is left, and then what the others didn't need goes to the unfinished.
    """
    left, deadline = minutes * 60, time.monotonic() + minutes * 60 * WALL_TIMES
    found: dict[str, tuple[Finding, Bisection]] = {}
    for is_shared in (True, False):
        tried: set[str] = set()
        # Asked anew each time, since a culprit can join problems or split one.
        while left > 0 and time.monotonic() < deadline and (waiting := _unsearched(farm, run, tried)):
            finding = waiting[0]
            tried.add(finding.key)
            try:
                with _alone(farm, finding):
                    search = _search(farm, run, finding, watcher, resume=True)
                    if isinstance(search, _Search):
                        share = left / len(waiting) if is_shared else left
                        found[finding.key] = finding, search.go_on(share, deadline)
                        left -= search.spent
            except _Stopped:
                return list(found.values())
            except FarmError as error:
                watcher.say(f"{finding.key} wasn't bisected: {error}")
    return list(found.values())


def is_searchable(finding: Finding) -> bool:
    return bool(rule_of(finding).baseline and finding.evidence.first_run)


def stored_bisection(farm: Farm, finding: Finding) -> Bisection | None:
    if not (first_run := finding.evidence.first_run):
        return None
    with farm.database.read() as connection:
        found = bisections.bisections_of(connection, [first_run.id]).get((first_run.id, finding.key))
    return found if found and found.holds_for(finding.tests) else None


def lead_for_search(findings: Sequence[Finding]) -> Finding | None:
    return min(filter(is_searchable, findings), key=_rank, default=None)


def is_being_bisected(farm: Farm, finding: Finding) -> bool:
    try:
        with _lock(farm, finding).acquire(blocking=False):
            return False
    except Timeout:
        return True


def _lock(farm: Farm, finding: Finding) -> FileLock:
    home = farm.config.home
    return exclusive(home.cache / "bisections" / digest(home.root, finding.key))


def _rank(finding: Finding) -> tuple[bool, ...]:
    """Of a problem's findings, the one to search."""
    evidence = finding.evidence
    return (
        not is_searchable(finding),
        not evidence.culprits,
        finding.waived,
        finding.severity is not Severity.HIGH,
        not evidence.bisection,
        not evidence.baseline_run,
    )


def _unsearched(farm: Farm, run: Run, tried: Container[str]) -> list[Finding]:
    problems: dict[tuple[str, RunRef], list[Finding]] = {}
    for finding in audit_run(farm, run).findings:
        if finding.alarming and is_searchable(finding) and finding.evidence.first_run:
            problems.setdefault((finding.problem, finding.evidence.first_run), []).append(finding)
    leads = [
        min(findings, key=_rank)
        for findings in problems.values()
        if not any(it.key in tried or ((stored := stored_bisection(farm, it)) and stored.finished) for it in findings)
    ]
    return sorted(leads, key=lambda finding: finding.state is not State.NEW)


@contextmanager
def _alone(farm: Farm, finding: Finding) -> Iterator[None]:
    try:
        # A page that asks whether it is being bisected holds the lock for a moment.
        held = _lock(farm, finding).acquire(timeout=0.5)
    except Timeout:
        raise FarmError(f"{finding.key} is being bisected already; its culprit will be in `farm audit`") from None
    with held:
        yield


def _search(farm: Farm, run: Run, finding: Finding, watcher: Watcher, *, resume: bool) -> "_Search | Bisection":
    """The result at once, where one of the ends is gone."""
    with farm.database.read() as connection:
        finding_then, bad = _bad_job(connection, run, finding)
        audit = audits.audit_of(connection, bad.id)
        before = finding.evidence.baseline_run or (audit.compared_with if audit else None)
        good = _job_in(connection, bad, before)
        for job in filter(None, (bad, good)):
            if not ran_here(connection, job):
                raise BadInput(
                    f"{job.suite} in {job.environment.name} of run {job.run_id} was imported or pushed, so the farm"
                    " can't run its tests again; bisecting needs two runs of `farm run`"
                )
        if good:
            return _Search(farm, connection, run, finding, finding_then.tests, good, bad, watcher, resume)
    why = f"Its baseline, {before.title}, was pruned" if before else "It has no earlier run to compare with"
    found = Bisection(detail=f"{why}, so there is no good end to search from.")
    _store(farm, [finding], found)
    return found


def _bad_job(connection: Connection, run: Run, finding: Finding) -> tuple[Finding, Job]:
    """The first job that showed the finding for its present reason, as far as that is known."""
    place = finding.suite, finding.environment
    now = next(job for job in jobs.jobs_of(connection, run.id) if (job.suite, job.environment.name) == place)
    first = _job_in(connection, now, finding.evidence.first_run)
    audit = audits.audit_of(connection, first.id) if first else None
    for then in audit.findings if audit else ():
        if first and (then.rule, then.topic) == (finding.rule, finding.topic):
            # They may have been renamed since.
            return replace(then, tests=tuple(it for it in then.tests if it in finding.tests) or then.tests), first
    return finding, now


def _job_in(connection: Connection, job: Job, run: RunRef | None) -> Job | None:
    series_id = lineage.series_in_run(connection, job.series_id, run.id) if run else None
    return lineage.job_in_run(connection, series_id, run.id) if run and series_id else None


def _store(farm: Farm, findings: Sequence[Finding], found: Bisection) -> None:
    with farm.database.write() as connection:
        for finding in findings:
            assert finding.evidence.first_run, "only such findings are searched"
            bisections.put_bisection(connection, finding.evidence.first_run.id, finding.key, _for(finding, found))


def _for(finding: Finding, found: Bisection) -> Bisection:
    proved = tuple(test for test in found.proved if test in finding.tests)
    others = tuple(test for test in finding.tests if test not in proved) if proved else ()
    return replace(found, proved=proved, others=others)


class _Search:
    def __init__(
        self,
        farm: Farm,
        connection: Connection,
        run: Run,
        finding: Finding,
        tests_then: tuple[str, ...],
        good: Job,
        bad: Job,
        watcher: Watcher,
        resume: bool,
    ) -> None:
        self._farm, self._run, self._finding, self._watcher = farm, run, finding, watcher
        subjects = Subjects(farm, connection)
        then, now = subjects.load(good), subjects.load(bad)
        self._facts = then.flat_facts, now.flat_facts
        inherited = audits.inheritance_of(connection, bad.id)
        former, memory = inherited.main | inherited.own, subjects.memory_after(good)[1]
        self._sample = sample_of(replace(finding, tests=tests_then), former, then, memory, now)
        ends = _end(connection, good), _end(connection, bad)
        self._space = JobSpace(*ends, farm.config, watcher.say, _inherited(ends, *self._facts))
        self._question = digest(good.id, bad.id, self._sample.ids)
        stored = stored_bisection(farm, finding)
        goes_on = resume and stored and not stored.finished and stored.question == self._question
        self._steps = list(stored.steps) if stored and goes_on else []
        self.spent = 0.0
        """GPU seconds, those of a step that was cut short too. A job without a GPU counts as one with one."""

    def go_on(self, gpu_seconds: float = math.inf, deadline: float = math.inf) -> Bisection:
        finding, say = self._finding, self._watcher.say
        say(f"Bisecting {finding.key} with {listed(list(self._sample.ids))}")
        say(f"Changed since the baseline: {listed([it.title for it in self._space.changes]) or 'nothing that it sets'}")
        if self._steps:
            say(f"Going on after step {len(self._steps)}")
        repeats = REPEATS_FOR_FAILURES if rule_of(finding).about_failures else REPEATS
        while isinstance(next_ := decide(self._space, self._sample.scopes, repeats, self._steps), Probe):
            _store(self._farm, [finding], self.unfinished())
            step = self._take(next_, gpu_seconds - self.spent, deadline)
            if step is None:
                return self.unfinished()
            self._steps.append(step)
            how = "".join([" again" * bool(next_.repeat), f", {next_.scope}" * (next_.scope is not Scope.TESTS)])
            say(f"Step {len(self._steps)}, {step.title}{how}: {', '.join(filter(None, [step.verdict, step.why]))}")
        found = replace(next_, steps=tuple(self._steps), question=self._question)
        _store(self._farm, [finding], found)
        if found.culprits:
            _store(self._farm, self._alike(found), replace(found, steps=()))
        return found

    def unfinished(self) -> Bisection:
        detail = f"The search isn't finished; `farm bisect {self._finding.key}` goes on with it."
        return Bisection(detail=detail, finished=False, steps=tuple(self._steps), question=self._question)

    def _take(self, probe: Probe, gpu_seconds: float, deadline: float) -> Step | None:
        """None where the time ran out."""
        if self._watcher.stop() or self._watcher.detach():
            raise _Stopped
        if gpu_seconds <= 0 or time.monotonic() > deadline:
            return None
        title = self._space.title_of(probe.point)
        try:
            end = self._confined(self._space.job_at(probe.point), probe.scope)
        except Unavailable as error:
            # Ctrl-C reaches git and uv too, and that is no verdict.
            if self._watcher.stop():
                raise _Stopped from error
            return Step(probe, StepVerdict.UNTESTABLE, str(error), title=title)
        gpus = max(end.spec.gpus, 1)
        run = run_scratch(self._farm, [end], _limited(self._watcher, gpu_seconds / gpus, deadline))
        with self._farm.database.read() as connection:
            (job,) = jobs.jobs_of(connection, run.id)
            subject = Subjects(self._farm, connection).load(job)
        self.spent += job.seconds * gpus
        if was_stopped(self._farm, run, self._watcher):
            raise _Stopped
        if job.status is Status.CANCELLED:
            return None
        verdict, why, shown = judge(self._sample, subject)
        packages, drift = self._space.packages_in(end.lock), self._drift(probe, subject, verdict)
        started = None if job.status is Status.NOT_RUN else run.id
        return Step(probe, verdict, why, packages, drift, title, started, job.seconds * gpus, shown)

    def _confined(self, end: End, scope: Scope) -> End:
        spec = end.spec.model_copy(update={"only": self._sample.only(scope, self._definitions(end))})
        if scope is not Scope.SUITE and all(change.axis != _WORKERS for change in self._space.changes):
            # One process starts sooner, and runs the tests in the same order every time.
            pytest = spec.suite.pytest.model_copy(update={"workers": 0})
            spec = spec.model_copy(update={"suite": spec.suite.model_copy(update={"pytest": pytest})})
        return End(spec, end.lock)

    def _definitions(self, end: End) -> Definitions | None:
        """Stored, since the step is judged with them."""
        source, table, key = end.lock.source, end.spec.suite.source, source_key(*end)
        if not (source and key):
            return None
        with self._farm.database.read() as connection:
            found = audits.definitions_of(connection, key)
        if found is None:
            found = read_definitions(Path(source.folder, table.subdir if table else "."), source.folder)
            with self._farm.database.write() as connection:
                audits.put_definitions(connection, key, found)
        return found

    def _drift(self, probe: Probe, step: Subject, verdict: StepVerdict) -> str:
        is_bad_end = probe.point == {change.axis: change.bad for change in self._space.changes}
        if probe.point and not is_bad_end:
            return ""
        # Where nothing that the farm sets has changed, one step stands for both ends.
        then = self._facts[is_bad_end and (bool(probe.point) or verdict is not StepVerdict.BAD)]
        found = differences(then, step.flat_facts) if step.facts else ()
        names = [
            f"{it.fact} {it.before or 'absent'} → {it.after or 'absent'}"
            for it in found
            if it.fact not in _SET_BY_STEPS
        ]
        if names and self._space.bad.spec.interpreter and any(it.fact.startswith(PACKAGES) for it in found):
            return f"{listed(names)} (the farm can't change the packages of a --python interpreter)"
        return listed(names)

    def _alike(self, found: Bisection) -> list[Finding]:
        """The run's other findings for the same reason, of the same tests, after the same changes."""
        own = self._finding
        facts = set(map(_fact_of, found.culprits))

        def blamed(evidence: Evidence) -> object:
            return evidence.baseline_run, {it for it in evidence.differences if it.fact in facts}

        return [
            it
            for it in audit_run(self._farm, self._run).findings
            if it.key != own.key and (it.topic, it.evidence.first_run) == (own.topic, own.evidence.first_run)
            if not it.evidence.culprits and not set(found.proved).isdisjoint(it.tests)
            if it.environment == own.environment or blamed(it.evidence) == blamed(own.evidence)
        ]


def _fact_of(culprit: Culprit) -> str:
    prefix = {CulpritKind.PACKAGE: PACKAGES, CulpritKind.VARIABLE: "env."}.get(culprit.kind)
    return f"{prefix}{culprit.name}" if prefix else "revision"


def _end(connection: Connection, job: Job) -> End:
    spec, lock = jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id)
    assert spec and lock, "a job that the farm ran, and that has results"
    return End(spec, lock)


def _inherited(ends: Sequence[End], before: FlatFacts, after: FlatFacts) -> tuple[Point, Point]:
    """Only a `--python` job keeps its caller's."""
    kept = KEPT_VARIABLES if all(end.spec.interpreter for end in ends) else ()
    names = [name for name in kept if f"env.{name}" in before and f"env.{name}" in after]
    return {name: before[f"env.{name}"] for name in names}, {name: after[f"env.{name}"] for name in names}


def _limited(watcher: Watcher, seconds: float, deadline: float) -> Watcher:
    """`seconds` count from when the job starts. Of its progress, only what it waits for is worth a line."""
    said: set[str] = set()
    ends = [deadline]

    def show(its_jobs: Sequence[Job], activity: Mapping[int, str]) -> None:
        if any(job.status is Status.RUNNING for job in its_jobs):
            ends[0] = min(ends[0], time.monotonic() + seconds)
        for line in sorted(set(activity.values()) - said):
            said.add(line)
            watcher.say(f"  {line}")

    def stop() -> Ending | None:
        return watcher.stop() or (_OUT_OF_TIME if time.monotonic() > ends[0] else None)

    return replace(watcher, show=show, stop=stop)
