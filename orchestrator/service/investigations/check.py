"""Runs a change and its merge base in like environments, and audits the one against the other."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.audit.definitions import read_definitions
from orchestrator.audit.facts import PACKAGES, differences, flatten
from orchestrator.audit.keys import finding_key
from orchestrator.audit.rules import LEFT_OUT_RULE, summarised
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.environments.sources.checkouts import majors_of
from orchestrator.environments.sources.git import GitRefusal, checkout_of
from orchestrator.environments.sources.package_folders import package_folders
from orchestrator.environments.sources.snapshots import (
    SOURCE_PLACEHOLDER,
    left_out_paths,
    locate,
)
from orchestrator.investigate.annotations import Change
from orchestrator.investigate.lint import LintFinding
from orchestrator.investigate.lint.changes import new_findings
from orchestrator.investigate.lint.rules import RULES
from orchestrator.model.audits import Audit
from orchestrator.model.baselines import Baseline, as_bodies
from orchestrator.model.environment import CUDA_MAJORS
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.model.findings import Difference, Evidence, Finding, Severity, State
from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import Job, Run
from orchestrator.model.results import PASSING
from orchestrator.model.suite import LeaveOut, Suite
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_exit_code, audit_run, read_waivers
from orchestrator.service.findings.baselines import hold_entries, run_baselines
from orchestrator.service.investigations.annotations import Folders, annotated
from orchestrator.service.investigations.base_jobs import Earlier, Pair, pair_with_base, plan_base
from orchestrator.service.investigations.scratch import run_scratch, run_scratch_plan, was_stopped
from orchestrator.service.runs.history import record_history
from orchestrator.service.runs.planning import Request, chosen_suites, plan_request, source_folders
from orchestrator.store import jobs
from pytest_cuda_farm.nodeids import parts_of

MAX_NAMED = 8


@dataclass(frozen=True)
class LeftOut:
    """A `leave_out` that the change adds."""

    job: Job
    entry: LeaveOut
    tests: tuple[str, ...]
    """Those that the base's source defines there."""


@dataclass(frozen=True)
class Dependencies:
    """How those of a job differ from the base's."""

    job: Job
    removed: tuple[str, ...]
    """Requirements that only the base has."""
    added: tuple[str, ...]
    installed: tuple[Difference, ...]
    failure: str | None
    """Why the base doesn't tell its own, and got the change's."""

    @property
    def note(self) -> str:
        if self.failure:
            return f"The base got the change's dependencies for {self.job.suite}, since there {self.failure}."
        asked = [f"{verb} {_some(it)}" for verb, it in (("drops", self.removed), ("adds", self.added)) if it]
        versions = [
            f"{it.fact.removeprefix(PACKAGES)} {it.before or 'absent'} -> {it.after or 'absent'}"
            for it in self.installed
        ]
        cause = f": the change {' and '.join(asked)}" if asked else ""
        effect = f"Installed: {_some(versions)}" if versions else "The same Python packages were installed"
        return f"Each side of {self.job.suite} had its own dependencies{cause}. {effect}."


def _some(names: Sequence[str]) -> str:
    return ", ".join(names[:MAX_NAMED]) + (f" and {len(names) - MAX_NAMED} more" if len(names) > MAX_NAMED else "")


@dataclass(frozen=True)
class Check:
    commit: str
    """The merge base."""
    checkout: Path
    starts: Folders
    change: Run
    base: Run | None = None
    """None where no job of the change got far enough to be compared."""
    baselines: list[Baseline] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)
    """Why the base can't vouch for the change, a sentence each."""
    left_out: list[LeftOut] = field(default_factory=list)
    lint: list[LintFinding] = field(default_factory=list)
    """What the change brings to the suites' test code, of the rules that gate it."""
    dependencies: list[Dependencies] = field(default_factory=list)

    @property
    def notes(self) -> list[str]:
        notes = (
            f"The change leaves {it.entry.title} out of {it.job.suite} ({it.entry.why}), so neither side ran it."
            for it in self.left_out
        )
        return list(dict.fromkeys([*(it.note for it in self.dependencies), *notes]))


def run_check(farm: Farm, request: Request, ref: str, watcher: Watcher) -> Check:
    """The change goes first, since the base's lock follows its lock."""
    read_waivers(farm)
    try:
        request = _with_sources_here(farm, request)
        base, base_plan, earlier = plan_base(farm, request, ref)
    except GitRefusal as error:
        raise BadInput(str(error)) from error
    change_plan = plan_request(farm, request)
    sources = source_folders(request, chosen_suites(farm, request))
    specs = {_series(job.spec): job.spec for job in change_plan.jobs}
    starts = {series: [_start(spec, sources[series[0]])] for series, spec in specs.items() if series[0] in sources}
    change = run_scratch_plan(farm, change_plan, watcher)
    if was_stopped(farm, change, watcher):
        raise FarmError("stopped before the base had run")
    record_history(farm, change, watcher)
    base_specs = {_series(job.spec): job.spec for job in base_plan.jobs}
    with farm.database.read() as connection:
        locks = [(job, jobs.lock_of(connection, job.id)) for job in jobs.jobs_of(connection, change.id) if job.counts]
    pairs = [
        pair_with_base(farm, job, specs[series], lock, base_specs[series])
        for job, lock in locks
        if lock and (series := (job.suite, job.environment.name)) in base_specs
    ]
    check = Check(base.commit, base.checkout, starts, change)
    return _compared(farm, check, pairs, earlier, watcher) if pairs else check


def _compared(farm: Farm, check: Check, pairs: list[Pair], earlier: Earlier, watcher: Watcher) -> Check:
    left_out = [
        each
        for it in pairs
        for each in _newly_left_out(it.job, it.base_spec, it.base_lock, earlier.suites[it.job.suite])
    ]
    base = run_scratch(farm, [(it.base_spec, it.base_lock) for it in pairs], watcher)
    with farm.database.write() as connection:
        base_jobs = jobs.jobs_of(connection, base.id)
        for job in (*jobs.jobs_of(connection, check.change.id), *base_jobs):
            # Both sides are narrowed alike, so here an absent test does mean something.
            jobs.update_job(connection, job.id, partial=False)
        hold_entries(connection, base, earlier.acceptances)
    folders = {
        (before.folder / _subdir(it.base_spec.suite), after.folder / _subdir(it.base_spec.suite)): None
        for it in pairs
        if (before := it.base_lock.source) and (after := it.lock.source)
    }
    lint = dict.fromkeys(it for pair in folders for it in new_findings(*pair) if RULES[it.rule].gates)
    dependencies = (_dependencies(farm, pair, job) for pair, job in zip(pairs, base_jobs, strict=True))
    return replace(
        check,
        base=base,
        baselines=run_baselines(farm, base),
        problems=list(filter(None, [*(it.problem for it in pairs), *map(_base_problem, base_jobs)])),
        left_out=left_out,
        lint=list(lint),
        dependencies=[it for it in dependencies if it.removed or it.added or it.installed or it.failure],
    )


def _series(spec: JobSpec) -> tuple[str, str]:
    return spec.suite.name, spec.environment.name


def annotated_check(check: Check, audit: Audit) -> tuple[Audit, list[LintFinding]]:
    """The findings on their changed lines, with paths from the checkout's root."""
    change, starts = Change(check.checkout, None), [start for each in check.starts.values() for start in each]
    lint = [it._replace(file=Path(change.folder_of(it.file, starts) or ".", it.file).as_posix()) for it in check.lint]
    return annotated(audit, check.checkout, check.starts, check.commit), lint


def audit_check(farm: Farm, check: Check) -> Audit:
    """Without the findings that the base has too."""
    lost = [(it.job, _as_finding(it)) for it in check.left_out if it.tests]
    audit = audit_run(farm, check.change, check.baselines, lost)
    findings = [each for each in audit.findings if each.state is State.NEW or each.about_job]
    return replace(audit, findings=findings)


def check_exit_code(check: Check, audit: Audit) -> int:
    if check.problems or not check.base:
        return FarmError.exit_code
    return audit_exit_code(audit) or int(bool(check.lint))


def _subdir(suite: Suite) -> str:
    return suite.source.subdir if suite.source else "."


def _with_sources_here(farm: Farm, request: Request) -> Request:
    """In a checkout of the repository that a suite's tests come from, that checkout is the source."""
    root, choices = checkout_of(request.folder), request.choices
    here = {suite.name: str(root) for suite in chosen_suites(farm, request) if root and _comes_from(root, suite)}
    return replace(request, choices=choices.model_copy(update={"source": here | choices.source}))


def _comes_from(root: Path, suite: Suite) -> bool:
    table = suite.source
    if not (table and table.git and table.subdir != "."):
        return False
    has_subdir = any((root / table.for_major(major).subdir).is_dir() for major in CUDA_MAJORS)
    return has_subdir or bool(package_folders(root, suite))


def _newly_left_out(job: Job, spec: JobSpec, lock: Lock, earlier: Suite) -> Iterator[LeftOut]:
    """`spec` and `lock` are the base's. Its tests there are read from the source, since they mustn't run."""
    suite, source = spec.suite, lock.source
    added = [entry for entry in suite.leave_out if entry not in earlier.leave_out]
    if not source or "--pyargs" in suite.pytest.args:
        yield from (LeftOut(job, entry, (entry.path,)) for entry in added)
        return
    start = source.folder / _subdir(suite)
    definitions = as_bodies(read_definitions(start)) if added else {}

    def files_under(*entries: LeaveOut) -> set[str]:
        paths = left_out_paths(suite.model_copy(update={"leave_out": entries}), source.folder)
        barred = [os.path.normpath(start / path.replace(SOURCE_PLACEHOLDER, str(source.folder))) for path in paths]
        return {file for file in definitions if any(map((start / file).is_relative_to, barred))}

    for entry in added:
        files = sorted(files_under(entry) - files_under(*earlier.leave_out))
        functions = (f"{file}::{name}" for file in files for name in definitions[file] or ())
        yield LeftOut(job, entry, tuple(it for it in functions if parts_of(it).function.startswith("test")))


def _as_finding(left_out: LeftOut) -> Finding:
    job, reason = left_out.job, f"left out by the change, and so not run at the base either: {left_out.entry.why}"
    key = finding_key(LEFT_OUT_RULE, Severity.HIGH, job.suite, job.key_name, reason)
    place = (job.suite, job.environment.name)
    evidence = Evidence(details={"left_out": left_out.entry.path})
    return summarised(Finding(key, LEFT_OUT_RULE, Severity.HIGH, State.NEW, *place, reason, left_out.tests, evidence))


def _dependencies(farm: Farm, pair: Pair, base: Job) -> Dependencies:
    """The facts also show what a build installed, which no lock holds."""
    with farm.database.read() as connection:
        before, after = (flatten(jobs.facts_of(connection, job.id)) for job in (base, pair.job))
    local = {PACKAGES + name for name in (*pair.lock.local, *pair.base_lock.local)}
    installed = (it for it in differences(before, after) if it.fact.startswith(PACKAGES) and it.fact not in local)
    return Dependencies(pair.job, pair.removed, pair.added, tuple(installed), pair.failure)


def _start(spec: JobSpec, folder: Path) -> Path:
    """Where pytest would start in the user's own folder."""
    root, found = locate(folder, spec.suite, majors_of(spec, None))
    return root / found.path


def _base_problem(job: Job) -> str | None:
    name = f"{job.suite} in {job.environment.name}"
    if job.status is not Status.COMPLETE:
        return f"At the base, {name} is {job.status}: {job.detail}"
    if not PASSING & job.counts.keys():
        return f"At the base, no test of {name} passed, so no loss can be seen; `farm show {job.run_id}` says why"
    return None
