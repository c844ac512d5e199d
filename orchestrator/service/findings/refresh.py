"""Keeps stored audits up to date: each job is loaded and audited once, from what its predecessors remember."""

import hashlib
import json
from collections.abc import Collection, Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import cache, cached_property, partial
from pathlib import Path

from orchestrator.audit.baselines.inheritance import (
    Rekeying,
    as_at_fork,
    follow_moves,
    with_fates,
    with_resets,
    worth_storing,
)
from orchestrator.audit.baselines.memory import remember
from orchestrator.audit.context import Subject
from orchestrator.audit.definitions import read_definitions
from orchestrator.audit.facts import flatten
from orchestrator.audit.findings.commands import invocation_of
from orchestrator.audit.findings.grouping import examine
from orchestrator.audit.findings.waiver_file import RepoAcceptance
from orchestrator.audit.keys import key_ending
from orchestrator.audit.rules import RULES_VERSION
from orchestrator.config.files import path_from
from orchestrator.config.suites import built_in_suites, load_suite
from orchestrator.environments.resolve.requirements import wishes_of
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.toolkit.verification import broken_promises
from orchestrator.model.baselines import Acceptance, FlatFacts, Fork, Inheritance, Pasts
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.model.expectations import Skips
from orchestrator.model.facts import Facts
from orchestrator.model.findings import RunRef, Severity
from orchestrator.model.job import ACTIVE, JobSpec, Lock, Status
from orchestrator.model.origins import same_commit
from orchestrator.model.records import Job, Run, RunKind
from orchestrator.model.results import Result
from orchestrator.model.suite import Suite
from orchestrator.plan.matrix import narrows
from orchestrator.service.farm import Farm
from orchestrator.service.findings.acceptances import read_acceptances, take_in
from orchestrator.service.findings.closures import close_findings
from orchestrator.store import attempts, audits, jobs, lineage, results, runs
from orchestrator.store.audits import StoredAudit
from orchestrator.store.database import Connection
from orchestrator.store.work import outlines_of


class Subjects:
    """Loads jobs within one transaction."""

    def __init__(self, farm: Farm, connection: Connection) -> None:
        self.connection = connection
        self._farm, self._config = farm, farm.config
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
        source = source_key(spec, lock) or job.origin.definitions
        return Subject(
            run=RunRef.of(run),
            branch=run.branch,
            job=job,
            results={result.id: result for result in its_results},
            facts=facts,
            flat_facts=flatten(facts, lock, job.origin, spec),
            skips=suite.skips if suite else Skips(),
            lock=_lock_digest(lock, facts) if lock else None,
            setup=_setup_digest(spec, lock, facts),
            definitions=audits.definitions_of(connection, source) if source else None,
            withheld=frozenset(jobs.checkout_of(connection, job.id).withheld),
            outlines=outlines_of(connection, job.id),
            disproved=bool(job.status is not Status.COMPLETE and spec and facts and broken_promises(spec, facts)),
            invocation=invocation_of(argument, self._config.written_in, spec, lock),
            stripped=bool(spec and spec.without_packages),
            requirements=cache(partial(_requirements, spec, lock)),
            variables=_variables(spec),
            narrowed=job.partial or bool(spec and narrows(spec.pytest_args)),
            partners=[it for attempt in attempts.attempts_of(connection, job.id) for it in attempt.partners],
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

    def suite_named(self, name: str) -> tuple[str | None, Suite | None]:
        """What `--suite` takes for it, and the suite, where the farm knows its file."""
        if name in self._listed:
            return self._listed[name]
        if name in built_in_suites():
            return name, load_suite(name, self._config.folder, self._config.suite_changes)
        return None, None

    @cached_property
    def repo_acceptances(self) -> tuple[RepoAcceptance, ...]:
        """A bad file mustn't keep results from being stored. Whoever reads the audit is told of it."""
        with suppress(BadInput):
            return read_acceptances(self._farm)
        return ()

    @cached_property
    def _listed(self) -> dict[str, tuple[str, Suite]]:
        files = [entry for entry in self._config.settings.defaults.suites if entry not in built_in_suites()]
        try:
            suites = {file: load_suite(file, self._config.folder) for file in files}
        except BadInput as error:
            raise BadInput(f"defaults.suites in farm.toml: {error}") from error
        return {suite.name: (str(path_from(self._config.folder, file)), suite) for file, suite in suites.items()}


def flat_facts_of(connection: Connection, job: Job) -> FlatFacts:
    facts, lock = jobs.facts_of(connection, job.id), jobs.lock_of(connection, job.id)
    return flatten(facts, lock, job.origin, jobs.spec_of(connection, job.id))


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
        found = read_definitions(root, lock.source.folder)
        # A folder that was pruned, perhaps while it was being read, would make every test look deleted.
        if root.is_dir():
            with farm.database.write() as connection:
                audits.put_definitions(connection, key, found)


def _subdir(spec: JobSpec) -> str:
    return spec.suite.source.subdir if spec.suite.source else "."


def _requirements(spec: JobSpec | None, lock: Lock | None) -> list[str]:
    """Once the source has been pruned from the cache, only those of the suite and the user. None for `--python`."""
    for source in (lock.source if lock else None, None):
        with suppress(FarmError, OSError):
            return wishes_of(spec, Target.of(spec.environment), source, ()).requirements if spec else []
    return []


def _variables(spec: JobSpec | None) -> frozenset[str]:
    given = (it.partition("=")[0] for it in spec.environment.variables) if spec else ()
    return frozenset([*given, *(spec.suite.env if spec else ())])


def _lock_digest(lock: Lock, facts: Facts) -> str:
    """With the probe's packages, because the lock of a `--python` job lists none."""
    parts = [lock.key, lock.source and lock.source.digest, facts.get("packages"), facts.get("driver")]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:12]


def _setup_digest(spec: JobSpec | None, lock: Lock | None, facts: Facts) -> str | None:
    flat = flatten(facts, lock)
    if not (lock or flat.get("revision")):
        return None
    asked = spec and spec.model_dump(
        mode="json", include={"suite", "environment", "pytest_args"}, exclude={"suite": {"share"}}
    )
    parts = [lock and _lock_digest(lock, facts), flat, asked]
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:8]


def refresh_audits(farm: Farm) -> None:
    """Audits every ended job whose results, predecessors, acceptances or rules have changed. One query if none has.

    Any process may call it at any time. Jobs go oldest first, so a predecessor's audit is never stale when it is used.
    """
    while audit_next(farm, RULES_VERSION):
        pass


def audit_changes(farm: Farm) -> None:
    """Leaves out the jobs that only the rules have changed for, since those can be years' worth."""
    while audit_next(farm, lineage.OUTDATED):
        pass


def audit_next(farm: Farm, version: int) -> bool:
    """Whether anything was due. An audit by the rules of `version` or later is good enough."""
    with farm.database.read() as connection:
        due = _next_due(connection, version)
    if due:
        store_definitions(farm, due)
        with farm.database.write() as connection:
            if _next_due(connection, version) == due:
                _audit_together(Subjects(farm, connection), due)
    return bool(due)


def take_in_pushed(farm: Farm, run: Run, entries: Sequence[RepoAcceptance]) -> None:
    """The acceptances that were in the repository of a run from another farm."""
    refresh_audits(farm)
    with farm.database.write() as connection:
        subjects = Subjects(farm, connection)
        for job in jobs.jobs_of(connection, run.id) if entries else ():
            audit, taken = audits.audit_of(connection, job.id), audits.inheritance_of(connection, job.id)
            if audit and audit.is_history and take_in(connection, subjects.load(job), audit.findings, taken, entries):
                jobs.mark_for_audit(connection, job.id)
    refresh_audits(farm)


def has_outdated_audits(farm: Farm) -> bool:
    with farm.database.read() as connection:
        return lineage.has_outdated_job(connection, RULES_VERSION)


def rebuild_audits(farm: Farm) -> None:
    with farm.database.write() as connection:
        lineage.mark_all_outdated(connection)
    refresh_audits(farm)


def facts_in_line(subjects: Subjects, series_id: int, run: RunRef) -> FlatFacts:
    """Those of the series' job in that run, or of the job on another driver that stood in for it."""
    return subjects.facts_at(lineage.series_in_run(subjects.connection, series_id, run.id) or series_id, run)


def acceptances_for(
    connection: Connection, job: Job, keys: Collection[str] | None = None, *, rules: Collection[str] | None = None
) -> list[Acceptance]:
    """Of its series, and taken over from other drivers: all, or those of `keys` or `rules`."""

    def of(series_id: int, name: str) -> list[Acceptance]:
        if rules is not None:
            endings = [key_ending(rule, severity, name) for rule in rules for severity in Severity]
            return audits.acceptances_with_endings(connection, series_id, endings)
        if keys is None:
            return audits.acceptances_of(connection, series_id)
        return audits.acceptances_with_keys(connection, series_id, list(map(Rekeying(job.key_name, name).key, keys)))

    found = of(job.series_id, job.key_name)
    for kin in lineage.kin_of(connection, job.series_id):
        earlier = (it for it in of(kin.id, kin.key_name) if not kin.until or it.run.at < kin.until.timestamp())
        found += map(Rekeying(kin.key_name, job.key_name).acceptance, earlier)
    return found


def _next_due(connection: Connection, version: int) -> list[Job]:
    """One suite's ended jobs in one run. They go together because two rules compare them with each other."""
    stale = lineage.oldest_stale_job(connection, version)
    if stale is None:
        return []
    return [
        job for job in jobs.jobs_of(connection, stale.run_id) if job.suite == stale.suite and job.status not in ACTIVE
    ]


def _audit_together(subjects: Subjects, due: Sequence[Job]) -> None:
    connection = subjects.connection
    is_scratch = runs.get_run(connection, due[0].run_id).kind is RunKind.SCRATCH
    loaded = [subjects.load(job) for job in due]
    for subject in loaded:
        job = subject.job
        audit, taken = StoredAudit(is_history=False, compared_with=None, findings=[]), Inheritance()
        if subject.is_history and not is_scratch:
            others = [other for other in loaded if other is not subject]
            audit, taken = _audit(subjects, subject, others)
            # An old job that is only audited again mustn't use up an acceptance that was written for a later loss.
            entries = subjects.repo_acceptances if lineage.has_changed(connection, job.id) else ()
            if take_in(connection, subject, audit.findings, taken, entries):
                # The closure of what was accepted is made from the stored finding.
                audits.put_audit(connection, job, audit, taken, None)
                audit, taken = _audit(subjects, subject, others)
        source = source_key(jobs.spec_of(connection, job.id), jobs.lock_of(connection, job.id))
        differs = audits.put_audit(connection, job, audit, taken, source or job.origin.definitions)
        # A job that isn't history passes on whatever made it stale.
        if not is_scratch and (differs or not audit.is_history or lineage.has_changed(connection, job.id)):
            lineage.mark_heirs_stale(connection, job, subject.branch, subject.run, RULES_VERSION)
        lineage.mark_audited(connection, job.id, RULES_VERSION)


def _audit(subjects: Subjects, subject: Subject, others: Sequence[Subject]) -> tuple[StoredAudit, Inheritance]:
    connection, series_id = subjects.connection, subject.job.series_id
    taken = with_resets(_inheritance(subjects, subject), subject, audits.acceptances_made_on(connection, subject.job))
    acceptances_with = partial(acceptances_for, connection, subject.job)
    siblings = [other for other in others if other.is_history]
    findings = examine(subject, taken, siblings, acceptances_with, cache(partial(facts_in_line, subjects, series_id)))
    standing = close_findings(connection, subject, taken, findings, acceptances_with)
    return StoredAudit(True, taken.own_run or taken.main_run, findings, standing), worth_storing(taken, subject)


def _inheritance(subjects: Subjects, subject: Subject) -> Inheritance:
    connection, job = subjects.connection, subject.job
    own, main = lineage.forerunners(connection, job, subject.branch, subject.run)
    (own_run, own_pasts), (main_run, main_pasts) = _memory(subjects, own, job), _memory(subjects, main, job)
    stored = audits.inheritance_of(connection, job.id)

    def was_pruned(used: RunRef | None, now: RunRef | None, source: Job | None) -> bool:
        if not used or (now and now >= used and source and source.series_id == job.series_id):
            return False
        return not lineage.series_in_run(connection, job.series_id, used.id)

    lost_fork = stored.behind and was_pruned(stored.main_run, None, None)
    if lost_fork or was_pruned(stored.own_run, own_run, own) or was_pruned(stored.main_run, main_run, main):
        return with_fates(stored, subject)
    earlier = Inheritance(own_pasts, main_pasts, own_run=own_run, main_run=main_run)
    if main:
        fork = fork_from(subjects, main, jobs.checkout_of(connection, job.id).commits, subject.run)
        earlier = behind_main(connection, subject, earlier, fork, Rekeying(main.key_name, job.key_name))
    return follow_moves(earlier, subject)


def fork_from(subjects: Subjects, main: Job, commits: Collection[str], before: RunRef) -> Fork | None:
    """Where git shows that a job with these commits lacks the one which `main` ran. Under the keys of `main`."""
    connection, revision = subjects.connection, main.origin.commit
    if not (commits and revision) or any(same_commit(revision, it) for it in commits):
        return None
    if job := lineage.last_at(connection, main.series_id, commits, before):
        return Fork(*_memory(subjects, job, main), subjects.load(job, ()).definitions)
    # With no commit in common, main's may be an ancestor that a shallow clone doesn't show.
    return None if set(commits).isdisjoint(jobs.checkout_of(connection, main.id).commits) else Fork()


def behind_main(
    connection: Connection, subject: Subject, earlier: Inheritance, fork: Fork | None, rekeying: Rekeying
) -> Inheritance:
    """Leaves out what main has gained since the fork."""
    if fork is None:
        return earlier
    touched = jobs.checkout_of(connection, subject.job.id).touched
    pasts = as_at_fork(earlier.main, rekeying.pasts(fork.pasts), fork.definitions, subject, touched)
    return replace(earlier, main=pasts, main_run=fork.run or earlier.main_run, behind=True)


def _memory(subjects: Subjects, source: Job | None, heir: Job) -> tuple[RunRef | None, Pasts]:
    if source is None:
        return None, {}
    run, pasts = subjects.memory_after(source)
    return run, Rekeying(source.key_name, heir.key_name).pasts(pasts)
