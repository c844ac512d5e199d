"""Gathers from the store what the rules need to know of a job."""

import hashlib
import json
from collections.abc import Iterable
from functools import cached_property
from pathlib import Path

from orchestrator.audit.definitions import read_definitions
from orchestrator.audit.differences import flatten
from orchestrator.audit.remembering import remember
from orchestrator.audit.subject import Subject
from orchestrator.config.suites import built_in_suites, load_suite
from orchestrator.dispatch.context import Farm
from orchestrator.environments.proof import broken_promises
from orchestrator.model.baselines import FlatFacts, Pasts
from orchestrator.model.environment import NO_DEVICE, SIMULATOR
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts
from orchestrator.model.findings import RunRef
from orchestrator.model.job import JobSpec, Status
from orchestrator.model.lock import Lock
from orchestrator.model.records import Job
from orchestrator.model.results import Result
from orchestrator.model.skips import Skips
from orchestrator.model.suite import Suite
from orchestrator.store import audits, jobs, lineage, results, runs
from orchestrator.store.database import Connection


class Subjects:
    """Loads jobs within one transaction."""

    def __init__(self, farm: Farm, connection: Connection) -> None:
        self.connection = connection
        self._config = farm.config
        self._facts: dict[tuple[int, int], FlatFacts] = {}

    def load(self, job: Job, given: Iterable[Result] | None = None) -> Subject:
        """With `given`, only those of its results, which spares reading them all."""
        connection = self.connection
        its_results = results.results_of(connection, job.id) if given is None else given
        run = runs.get_run(connection, job.run_id)
        facts = jobs.facts_of(connection, job.id)
        spec, lock = jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id)
        argument, suite = self.suite_named(job.suite)
        suite = spec.suite if spec else suite
        source = source_key(spec, lock)
        return Subject(
            run=RunRef.of(run),
            branch=run.branch,
            job=job,
            results={result.id: result for result in its_results},
            facts=facts,
            flat_facts=flatten(facts, lock),
            skips=suite.skips if suite else Skips(),
            lock=_lock_digest(lock, facts) if lock else None,
            definitions=audits.definitions_of(connection, source) if source else None,
            disproved=bool(job.status is not Status.COMPLETE and spec and facts and broken_promises(spec, facts)),
            command=_command(argument, spec) if suite else (),
            stripped=bool(spec and spec.without_packages),
            pyargs=bool(suite and "--pyargs" in suite.pytest.args),
        )

    def memory_after(self, job: Job) -> tuple[RunRef, Pasts]:
        """Of a job whose audit is up to date."""
        subject, audit = self.load(job), audits.audit_of(self.connection, job.id)
        taken = audits.inheritance_of(self.connection, job.id)
        return subject.run, remember(subject, taken, audit.findings if audit else ())

    def facts_at(self, series_id: int, run: RunRef) -> FlatFacts:
        if (series_id, run.id) not in self._facts:
            job = lineage.job_in_run(self.connection, series_id, run.id)
            self._facts[series_id, run.id] = flat_facts_of(self.connection, job) if job else {}
        return self._facts[series_id, run.id]

    def suite_named(self, name: str) -> tuple[str, Suite | None]:
        """What `--suite` takes for it, and the suite where the farm knows its file."""
        if name in self._listed:
            return self._listed[name]
        if name in built_in_suites():
            return name, load_suite(name, self._config.folder, self._config.suite_changes)
        return f"{name}.toml", None

    @cached_property
    def _listed(self) -> dict[str, tuple[str, Suite]]:
        files = [entry for entry in self._config.settings.defaults.suites if entry not in built_in_suites()]
        try:
            suites = {file: load_suite(file, self._config.folder) for file in files}
        except BadInput as error:
            raise BadInput(f"defaults.suites in farm.toml: {error}") from error
        return {suite.name: (file, suite) for file, suite in suites.items()}


def flat_facts_of(connection: Connection, job: Job) -> FlatFacts:
    return flatten(jobs.facts_of(connection, job.id), jobs.lock_of(connection, job.id))


def source_key(spec: JobSpec | None, lock: Lock | None) -> str | None:
    return f"{lock.source.digest}/{_subdir(spec)}" if spec and lock and lock.source else None


def store_definitions(farm: Farm, chosen: Iterable[Job]) -> None:
    """Reads each source once, and outside the write lock, because parsing a large suite takes seconds."""
    for job in chosen:
        with farm.database.read() as connection:
            spec, lock = jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id)
            key = source_key(spec, lock)
            if not (key and spec and lock and lock.source) or audits.has_definitions(connection, key):
                continue
        root = Path(lock.source.folder, _subdir(spec))
        found = read_definitions(root)
        # A folder that was pruned, perhaps while it was being read, would make every test look deleted.
        if root.is_dir():
            with farm.database.write() as connection:
                audits.put_definitions(connection, key, found)


def _subdir(spec: JobSpec) -> str:
    return spec.suite.source.subdir if spec.suite.source else "."


def _lock_digest(lock: Lock, facts: Facts) -> str:
    """With the probe's packages, because the lock of a `--python` job lists none."""
    parts = [lock.key, lock.source and lock.source.digest, facts.get("packages"), facts.get("driver")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _command(suite: str, spec: JobSpec | None) -> tuple[str, ...]:
    if spec is None:
        return "farm", "run", "--suite", suite
    if spec.interpreter:
        return ()
    environment = spec.environment
    options = {
        "--suite": suite,
        "--mode": environment.mode,
        "--cu": environment.cuda,
        "--python-version": environment.python,
        "--variant": environment.variant,
        "--gpus": str(spec.gpus) if spec.gpus not in (0, spec.suite.gpus) else None,
        "--driver": environment.driver,
        "--host-label": ",".join(environment.host_labels),
    }
    without_gpu = spec.suite.gpus and environment.device in (NO_DEVICE, SIMULATOR)
    words = [word for option, value in options.items() if value for word in (option, value)]
    words += [word for variable in environment.variables for word in ("--variable", variable)]
    words += [word for pin in environment.pins for word in ("--pin", pin)]
    return "farm", "run", *words, *(["--no-gpu"] if without_gpu else [])
