"""Lifts a run's conditional skips in scratch jobs, and keeps what came of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from orchestrator.config.choices import Choices
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.investigate.challenge import (
    INSTRUMENT,
    Lifts,
    Selection,
    choose_lifts,
    lifting_spec,
    trials_from,
    with_earlier,
)
from orchestrator.model.errors import BadInput
from orchestrator.model.findings import RunRef
from orchestrator.model.investigations import Challenge
from orchestrator.model.job import ACTIVE, JobSpec, Lock, Status
from orchestrator.model.records import Job, Run
from orchestrator.model.results import Outcome, Result
from orchestrator.service.farm import Farm
from orchestrator.service.investigations.scratch import Scratch, origin_of, run_scratch, scratches_of
from orchestrator.service.lookup import results_of
from orchestrator.service.runs.planning import Request, chosen_suites
from orchestrator.store import challenges, jobs

__all__ = ["Selection", "challenge_jobs", "stale_skips"]


@dataclass(frozen=True)
class _Case:
    job: Job
    spec: JobSpec
    lock: Lock
    skipped: list[Result]
    lifts: Lifts


def stale_skips(farm: Farm) -> list[Challenge]:
    """The latest challenge of each suite and environment, in that order. `.stale` lists its skips by file and line."""
    with farm.database.read() as connection:
        latest = challenges.latest_challenges(connection)
    return sorted(latest, key=lambda challenge: (challenge.suite, challenge.environment))


def challenge_jobs(
    farm: Farm, run: Run, chosen: Sequence[Job], selection: Selection, watcher: Watcher, timeout: float | None = None
) -> list[Challenge]:
    """One for each job. Raises `BadInput` where none can be challenged, or the selection matches nothing."""
    cases, obstacles = [], {}
    for job in chosen:
        try:
            cases.append(_case(farm, job, selection))
        except BadInput as error:
            obstacles[job.id] = str(error)
    if obstacles and not cases:
        raise BadInput(next(iter(obstacles.values())))
    if selection and not any(selection.includes(result) for case in cases for result in case.skipped):
        raise BadInput(f"--test and --reason match no skipped test of {run.title}; only * is special in a pattern")
    scratches = _try(farm, [case for case in cases if case.lifts.allowed], watcher, timeout)
    found = {case.job.id: _conclude(farm, run, case, scratches.get(case.job.id)) for case in cases}
    return [found.get(job.id) or replace(_blank(run, job), problem=obstacles[job.id]) for job in chosen]


def _case(farm: Farm, job: Job, selection: Selection) -> _Case:
    spec, lock = origin_of(farm, job)
    if job.status in ACTIVE or not job.counts:
        raise BadInput(f"{job.suite} in {job.environment.name} of run {job.run_id} is {job.status}; use an ended run")
    with farm.database.read() as connection:
        facts = jobs.facts_of(connection, job.id)
    skipped = [result for result in results_of(farm, job) if result.outcome is Outcome.SKIPPED]
    return _Case(job, spec, lock, skipped, choose_lifts(skipped, _with_todays_never_lift(farm, spec), facts, selection))


def _with_todays_never_lift(farm: Farm, spec: JobSpec) -> JobSpec:
    """A test that was listed after the run, as for hanging a GPU, is spared too where the farm knows the file."""
    suite = spec.suite
    known = [each for each in chosen_suites(farm, Request(Choices(), farm.config.folder)) if each.name == suite.name]
    patterns = tuple(pattern for each in (suite, *known) for pattern in each.skips.never_lift)
    skips = suite.skips.model_copy(update={"never_lift": patterns})
    return spec.model_copy(update={"suite": suite.model_copy(update={"skips": skips})})


def _try(farm: Farm, cases: Sequence[_Case], watcher: Watcher, timeout: float | None) -> dict[int, Scratch]:
    """By the id of the challenged job."""
    if not cases:
        return {}
    usual = farm.config.settings.investigate.challenge_timeout
    work = [
        (lifting_spec(case.spec, case.lifts, timeout or min(usual, case.spec.suite.pytest.timeout)), case.lock)
        for case in cases
    ]
    scratches = scratches_of(farm, run_scratch(farm, work, watcher))
    return {case.job.id: scratch for case, scratch in zip(cases, scratches, strict=True)}


def _conclude(farm: Farm, run: Run, case: _Case, scratch: Scratch | None) -> Challenge:
    job = case.job
    rerun, notes = (scratch.results, scratch.notes.get(INSTRUMENT, [])) if scratch else ([], [])
    challenge = replace(_blank(run, job), trials=tuple(trials_from(case.skipped, case.lifts, rerun, notes)))
    if scratch:
        problem = None if scratch.job.status is Status.COMPLETE else scratch.job.detail
        challenge = replace(challenge, problem=problem, scratch_run=scratch.job.run_id)
    with farm.database.write() as connection:
        earlier = challenges.challenge_of(connection, job.series_id)
        is_partial = job.partial or job.status is not Status.COMPLETE
        trials = with_earlier(challenge.trials, earlier.trials if earlier else (), partial=is_partial)
        challenges.put_challenge(connection, job.series_id, replace(challenge, trials=trials))
    return challenge


def _blank(run: Run, job: Job) -> Challenge:
    return Challenge(job.suite, job.environment.name, RunRef.of(run), datetime.now(UTC).replace(microsecond=0), ())
