"""Writes made-up runs straight into a farm's database, and reads their audits, all in this process."""

import hashlib
import tempfile
import textwrap
from datetime import UTC, datetime, timedelta
from functools import cache
from pathlib import Path

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.model.environment import Environment
from orchestrator.model.job import JobSpec, Lock, Source, Status
from orchestrator.model.records import RunKind
from orchestrator.model.results import Outcome, Result
from orchestrator.model.suite import Suite
from orchestrator.service.farm import open_farm
from orchestrator.service.findings.audits import audit_run
from orchestrator.service.findings.settlements import accept_findings
from orchestrator.store import jobs, results, runs
from orchestrator.store.database import Database
from orchestrator.store.work import put_outlines

FIRST_DAY = datetime(2026, 1, 1, tzinfo=UTC)
EVERYDAY = ("never-runs",)


def full_id(name):
    return name if ".py" in name else f"tests/test_a.py::{name}"


def as_results(outcomes):
    """From `{"x": "passed", "y": "skipped: why"}`. A bare name lies in tests/test_a.py, and a file is a collector."""

    def result(name, value):
        if isinstance(value, Result):
            return value._replace(id=full_id(name))
        outcome, _, reason = value.partition(": ")
        return Result(full_id(name), Outcome(outcome), reason or None, collector=name.endswith(".py"))

    return [result(name, value) for name, value in outcomes.items()]


@cache
def _empty_database():
    """Migrating a new one takes longer than most tests of the audit."""
    with tempfile.TemporaryDirectory() as folder:
        Database(path := Path(folder, "farm.db")).close()
        return path.read_bytes()


class Nights:
    def __init__(self, folder):
        self.folder, home = folder, Home(folder / "home")
        if not home.database.exists():
            home.root.mkdir(parents=True, exist_ok=True)
            home.database.write_bytes(_empty_database())
        self.farm = open_farm(Config(Settings(), folder, home))

    def add(self, outcomes, *, branch="main", day=None, kind=RunKind.IMPORT, **job):
        with self.farm.database.write() as connection:
            started_at = None if day is None else FIRST_DAY + timedelta(days=day)
            run = runs.add_run(connection, kind, None, branch, started_at=started_at)
        self.add_job(run, outcomes, **job)
        return run

    def add_job(
        self, run, outcomes, *, env="gpu", device=None, facts=None, source=None, suite=None, outlines=(), **columns
    ):
        """With `source`, a mapping of files, or with `suite`, it is a job that the farm ran."""
        git = columns.pop("git", None)
        environment = env if isinstance(env, Environment) else Environment(name=env, device=device)
        ran = source is not None or suite is not None
        suite = suite or Suite(name="sample", gpus=0)
        spec = JobSpec(suite=suite, environment=environment, backend="native", gpus=suite.gpus) if ran else None
        columns = {"status": Status.COMPLETE} | columns
        with self.farm.database.write() as connection:
            job = jobs.add_job(connection, run, suite.name, environment, spec=spec, **columns)
            results.put_results(connection, job, as_results(outcomes))
            put_outlines(connection, job.id, outlines)
            jobs.update_job(connection, job.id, facts=facts or {})
            if ran:
                jobs.set_lock(connection, job.id, Lock(key="lock", source=self._frozen(source or {}, git)))

    def amend(self, run, outcomes, **changes):
        with self.farm.database.write() as connection:
            (job,) = jobs.jobs_of(connection, run.id)
            results.put_results(connection, job, as_results(outcomes))
            jobs.update_job(connection, job.id, **changes)

    def delete(self, run):
        with self.farm.database.write() as connection:
            runs.delete_run(connection, run.id)

    def audit(self, run, baselines=None):
        return audit_run(self.farm, run, baselines)

    def finding(self, run, rule):
        (found,) = (finding for finding in self.audit(run).findings if finding.rule == rule)
        return found

    def flagged(self, run, baselines=None, *, without=EVERYDAY):
        """The names of the open tests, by rule."""
        flagged = {}
        for finding in self.audit(run, baselines).findings:
            if finding.rule not in without and not finding.waived:
                names = (test.removeprefix(full_id("")) for test in finding.tests)
                flagged.setdefault(finding.rule, set()).update(names)
        return flagged

    def accept(self, run, rule):
        accept_findings(self.farm, run, [self.finding(run, rule)], "meant", "tester")

    def write_waivers(self, text):
        (self.folder / "waivers.toml").write_text(textwrap.dedent(text))

    def _frozen(self, files, git=None):
        digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
        folder = self.folder / "sources" / digest
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(textwrap.dedent(text))
        return Source(folder=folder, digest=digest, revision=git and git.commits[0], checkout=git)
