"""Plans a narrowed run of findings' tests, on today's source, so that it can show them fixed."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from orchestrator.environments.sources.snapshots import is_experiment, snapshot
from orchestrator.model.errors import BadInput
from orchestrator.model.findings import Finding
from orchestrator.model.job import JobSpec
from orchestrator.model.records import MAIN, Job, Run, RunKind
from orchestrator.model.results import PASSING
from orchestrator.plan.matrix import Plan
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import Placed
from orchestrator.service.runs.planning import majors_for, plan_again
from orchestrator.store import jobs, results, runs
from orchestrator.store.database import Connection


def ran_here(connection: Connection, job: Job) -> bool:
    """A pushed job has a spec too, but it is its uploader's word, and running it would run the uploader's code."""
    return runs.get_run(connection, job.run_id).kind is not RunKind.IMPORT and bool(jobs.spec_of(connection, job.id))


def rerunnable(connection: Connection, placed: Sequence[Placed]) -> list[Placed]:
    own = {job.id for job in _jobs_with_tests(placed) if ran_here(connection, job)}
    return [(job, finding) for job, finding in placed if job.id in own and _has_tests(finding)]


def any_rerunnable(connection: Connection, placed: Sequence[Placed]) -> bool:
    """Stops at the first, since each job's spec takes time to read."""
    return any(ran_here(connection, job) for job in _jobs_with_tests(placed))


def _jobs_with_tests(placed: Sequence[Placed]) -> Iterable[Job]:
    return {job.id: job for job, finding in placed if _has_tests(finding)}.values()


def _has_tests(finding: Finding) -> bool:
    return bool(finding.tests) and not finding.about_job


def plan_rerun(farm: Farm, placed: Sequence[Placed]) -> tuple[Plan, str]:
    """With the branch that the run belongs on. `placed` are rerunnable, and of one branch."""
    newest = {job.series_id: job for job, _ in sorted(placed, key=lambda it: it[0].id)}
    specs = []
    for series_id, job in newest.items():
        tests = {test for its_job, finding in placed if its_job.series_id == series_id for test in finding.tests}
        with farm.database.read() as connection:
            run, spec = runs.get_run(connection, job.run_id), jobs.spec_of(connection, job.id)
            only = sorted({*tests, *_witness(connection, job, tests)})
        assert spec, "the job ran here"
        changes: dict[str, object] = {
            "only": tuple(only),
            "driver": spec.environment.driver or spec.driver,
            # The fix may be a package's new release.
            "refresh": spec.refresh or not spec.interpreter,
        }
        if folder := _followed_folder(spec):
            _refuse_experiment(run, job, folder)
            changes["source"] = snapshot(folder, spec.suite, farm.config.home, majors_for(spec))
        specs.append(spec.model_copy(update=changes))
    planned = plan_again(farm, specs)
    if not any(job.runnable for job in planned):
        raise BadInput(f"Its tests can't run now. {planned[0].detail}")
    return Plan(planned, []), run.branch


def _witness(connection: Connection, job: Job, tests: set[str]) -> list[str]:
    """The quickest test that passed. Without it, a job of tests that are still gone would collect nothing."""
    every = results.results_of(connection, job.id)
    if not tests.isdisjoint(it.id for it in every):
        return []
    return [it.id for it in sorted((it for it in every if it.outcome in PASSING), key=lambda it: it.duration)[:1]]


def _followed_folder(spec: JobSpec) -> Path | None:
    """A source in git needs no such care: a job without a lock fetches its branch anew."""
    if spec.asked and spec.asked.source:
        return Path(spec.asked.source)
    return spec.suite.source.path if spec.suite.source else None


def _refuse_experiment(run: Run, job: Job, folder: Path) -> None:
    """A sweep runs whatever the folder holds, as does a run that was put on main although it was dirty."""
    is_guarded = run.branch == MAIN and run.kind is RunKind.RUN and not job.origin.dirty
    if is_guarded and folder.is_dir() and is_experiment(folder):
        raise BadInput(
            f"{folder} has uncommitted changes or is off its default branch, so a rerun would put an experiment into"
            " main's history; commit or switch back, or try the change with `farm run`"
        )
