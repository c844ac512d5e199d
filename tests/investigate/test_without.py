"""A job without an optional package, from its results to the verdict."""

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.model.environment import Environment
from orchestrator.model.job import JobSpec, Status
from orchestrator.model.records import RunKind
from orchestrator.model.results import Cause, Outcome, Result
from orchestrator.model.suite import Suite
from orchestrator.service.farm import open_farm
from orchestrator.service.findings.audits import audit_run, run_exit_code
from orchestrator.service.investigations.explain import removals_in
from orchestrator.store import jobs, results, runs


def audited(farm, branch, outcomes, without=()):
    environment = Environment(name="local")
    spec = JobSpec(suite=Suite(name="sample"), environment=environment, backend="native", without_packages=without)
    with farm.database.write() as connection:
        run = runs.add_run(connection, RunKind.RUN, None, branch)
        job = jobs.add_job(connection, run, "sample", environment, status=Status.COMPLETE, spec=spec)
        results.put_results(connection, job, outcomes)
    return audit_run(farm, run)


def test_breaks_are_named_and_clean_skips_are_no_regression(tmp_path):
    farm = open_farm(Config(Settings(), tmp_path, Home(tmp_path / "home")))
    unrelated = Result("a.py::test_unrelated", Outcome.SKIPPED, "always")
    clean = [
        Result("a.py::test_named", Outcome.SKIPPED, "could not import 'cupy'"),
        Result("a.py::test_vague", Outcome.SKIPPED, "no arrays here"),
    ]
    breaks = Result(
        "a.py::test_breaks", Outcome.FAILED, "failed", Cause("ModuleNotFoundError", "No module named 'cupy'")
    )
    audited(farm, "main", [unrelated, *(Result(each.id, Outcome.PASSED) for each in (*clean, breaks))])

    audit = audited(farm, "local", [unrelated, *clean, breaks], without=("cupy-cuda13x",))
    (removal,) = removals_in(farm, audit)
    assert (removal.skipped, removal.broken, run_exit_code(audit)) == (clean, [breaks], 1)

    mended = [unrelated, *clean, Result(breaks.id, Outcome.SKIPPED, "needs cupy")]
    assert run_exit_code(audited(farm, "local", mended, without=("cupy-cuda13x",))) == 0
    assert run_exit_code(audited(farm, "local", mended)) == 1
