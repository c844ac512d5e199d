"""Runs a change and its merge base in one environment, and audits the one against the other."""

import os
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path

from orchestrator.audit.definitions import read_definitions
from orchestrator.audit.keys import finding_key
from orchestrator.audit.rules import LEFT_OUT_RULE, summarised
from orchestrator.config.files import path_from
from orchestrator.config.folders import SUITES
from orchestrator.config.settings import load_settings
from orchestrator.config.suites import Changes, built_in_suites
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.environments.resolve.locks import keyed
from orchestrator.environments.resolve.requirements import wishes_of
from orchestrator.environments.sources.git import ask
from orchestrator.environments.sources.package_folders import is_package, package_folders
from orchestrator.environments.sources.snapshots import SOURCE_PLACEHOLDER, is_project, left_out_paths, locate
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.investigate.check import Base, changed_checkout, checkout_of, copy_base
from orchestrator.investigate.lint import LintFinding
from orchestrator.investigate.lint.changes import new_findings
from orchestrator.investigate.lint.rules import RULES
from orchestrator.model.audits import Audit
from orchestrator.model.baselines import Baseline, as_bodies
from orchestrator.model.environment import CUDA_MAJORS
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.model.findings import Evidence, Finding, Severity, State
from orchestrator.model.job import JobSpec, Lock, Status
from orchestrator.model.records import Job, Run
from orchestrator.model.results import PASSING
from orchestrator.model.suite import LeaveOut, Suite
from orchestrator.plan.matrix import Plan
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_exit_code, audit_run, read_waivers
from orchestrator.service.findings.baselines import run_baselines
from orchestrator.service.investigations.scratch import run_scratch, run_scratch_plan, was_stopped
from orchestrator.service.lookup import find_jobs
from orchestrator.service.runs.planning import Request, chosen_suites, plan_request, source_folders
from orchestrator.store import jobs
from pytest_cuda_farm.nodeids import parts_of


@dataclass(frozen=True)
class LeftOut:
    """A `leave_out` that the change adds."""

    job: Job
    entry: LeaveOut
    tests: tuple[str, ...]
    """Those that the base's source defines there."""


@dataclass(frozen=True)
class Check:
    commit: str
    """The merge base."""
    change: Run
    base: Run | None
    """None where no job of the change got far enough to be compared."""
    baselines: list[Baseline]
    problems: list[str]
    """Why the base can't vouch for the change, a sentence each."""
    left_out: list[LeftOut] = field(default_factory=list)
    lint: list[LintFinding] = field(default_factory=list)
    """What the change brings to the suites' test code, of the rules that gate it."""

    @property
    def notes(self) -> list[str]:
        notes = (
            f"The change leaves {it.entry.title} out of {it.job.suite} ({it.entry.why}), so neither side ran it."
            for it in self.left_out
        )
        return list(dict.fromkeys(notes))


def run_check(farm: Farm, request: Request, ref: str, watcher: Watcher) -> Check:
    """The change goes first, since its lock is the one that both sides get."""
    read_waivers(farm)
    request = _with_sources_here(farm, request)
    change_plan = plan_request(farm, request)
    commit, base_plan, earlier_suites = _plan_base(farm, request, ref)
    change = run_scratch_plan(farm, change_plan, watcher)
    if was_stopped(farm, change, watcher):
        raise FarmError("stopped before the base had run")
    arguments = {job.spec.suite.name: job.spec.pytest_args for job in change_plan.jobs}
    base_specs = {(job.spec.suite.name, job.spec.environment.name): job.spec for job in base_plan.jobs}
    with farm.database.read() as connection:
        paired = [
            (job, spec.model_copy(update={"pytest_args": arguments[job.suite]}), _on_base(lock, spec))
            for job in jobs.jobs_of(connection, change.id)
            if job.counts
            and (spec := base_specs.get((job.suite, job.environment.name)))
            and (lock := jobs.lock_of(connection, job.id))
        ]
        sources = {job.id: lock.source for job, _, _ in paired if (lock := jobs.lock_of(connection, job.id))}
    if not paired:
        return Check(commit, change, None, [], [])
    left_out = [it for job, spec, lock in paired for it in _newly_left_out(job, spec, lock, earlier_suites[job.suite])]
    base = run_scratch(farm, [(spec, lock) for _, spec, lock in paired], watcher)
    with farm.database.write() as connection:
        for job in (*jobs.jobs_of(connection, change.id), *jobs.jobs_of(connection, base.id)):
            # Both sides are narrowed alike, so here an absent test does mean something.
            jobs.update_job(connection, job.id, partial=False)
    problems = list(filter(None, map(_base_problem, find_jobs(farm, base))))
    folders = dict.fromkeys(
        (lock.source.folder / _subdir(spec.suite), source.folder / _subdir(spec.suite))
        for job, spec, lock in paired
        if lock.source and (source := sources[job.id])
    )
    lint = dict.fromkeys(it for pair in folders for it in new_findings(*pair) if RULES[it.rule].gates)
    return Check(commit, change, base, run_baselines(farm, base), problems, left_out, list(lint))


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


def _plan_base(farm: Farm, request: Request, ref: str) -> tuple[str, Plan, dict[str, Suite]]:
    """The merge base, its jobs, and its suites as it has them."""
    suites = chosen_suites(farm, request)
    sources = {name: path for name, path in source_folders(request, suites).items() if not path.is_relative_to(SUITES)}
    # The base may keep a package in another folder, which is found from the root.
    movable = [suite for suite in suites if suite.name in sources and is_package(sources[suite.name], suite)]
    sources |= {suite.name: locate(sources[suite.name], suite)[0] for suite in movable}
    paths = {entry: path_from(request.folder, entry) for entry in request.choices.with_}
    projects = {entry: path for entry, path in paths.items() if is_project(path)}
    checkout = changed_checkout(request.folder, [*sources.values(), *projects.values()])
    # Planning freezes what it takes from the base, so the clone needn't outlast it.
    with tempfile.TemporaryDirectory(prefix="farm-base-") as folder:
        base = copy_base(checkout, ref, Path(folder, checkout.name))
        at_base = {
            "args": (),  # Their paths lie in the working tree, so the base takes them from the change's jobs.
            "suites": _suite_files(farm, request, base),
            "source": request.choices.source | {name: _folder_at(base, path) for name, path in sources.items()},
            "with_": tuple(_folder_at(base, projects[it]) if it in projects else it for it in request.choices.with_),
        }
        earlier = Request(request.choices.model_copy(update=at_base), request.folder, _suite_changes(farm, base))
        own = {suite.name: suite for suite in chosen_suites(farm, earlier)}
        comparable = [_comparable(own[suite.name], suite) for suite in suites if suite.name in own]
        return base.commit, plan_request(farm, earlier, comparable), own


def _comparable(earlier: Suite, changed: Suite) -> Suite:
    """The base's suite in the change's environments. What the change leaves out may harm the GPU on either side."""
    paths = {entry.path for entry in earlier.leave_out}
    taken = {
        "leave_out": (*earlier.leave_out, *(entry for entry in changed.leave_out if entry.path not in paths)),
        "variants": changed.variants | earlier.variants,
        "no_gpu": earlier.no_gpu or changed.no_gpu,
        "gpus": changed.gpus,
    }
    return earlier.model_copy(update=taken)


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


def _suite_changes(farm: Farm, base: Base) -> Changes:
    """The base's own, because a change can also stop tests there. A farm.toml that git ignores is no part of it."""
    changes = farm.config.suite_changes
    earlier = base.counterpart(changes.file)
    if earlier and earlier.is_file():
        return changes._replace(tables=load_settings(earlier).suite)
    if not earlier or ask(base.checkout, "check-ignore", "--", str(changes.file.resolve())):
        return changes
    # The base too has to find its tests, and both sides share what is installed.
    shared = {name: {key: it[key] for key in it.keys() & {"source", "install"}} for name, it in changes.tables.items()}
    return changes._replace(tables=shared)


def _suite_files(farm: Farm, request: Request, base: Base) -> tuple[str, ...]:
    """The base's own where it has them, because a change can also stop tests in the suite file."""
    names, folder = request.choices.suites, request.folder
    if not names:
        names, folder = farm.config.settings.defaults.suites, farm.config.folder

    def at_base(file: Path) -> str:
        earlier = base.counterpart(file)
        return str(earlier if earlier and earlier.is_file() else file)

    return tuple(name if name in built_in_suites() else at_base(path_from(folder, name)) for name in names)


def _folder_at(base: Base, folder: Path) -> str:
    earlier = base.counterpart(folder) or folder
    if not earlier.is_dir():
        raise BadInput(f"--base: {folder} isn't in {base.commit[:12]}, so there is nothing to compare; use `farm run`")
    return str(earlier)


def _on_base(lock: Lock, spec: JobSpec) -> Lock:
    """The same published packages, with the base's tests and its own builds of the local ones."""
    lock = lock.model_copy(update={"source": spec.source or lock.source})
    if not lock.local:
        return lock
    target = Target.of(spec.environment)
    built = wishes_of(spec, target, lock.source, ()).local
    local = {name: built[name].path if name in built else path for name, path in lock.local.items()}
    return keyed(lock.model_copy(update={"local": local}), target)


def _base_problem(job: Job) -> str | None:
    name = f"{job.suite} in {job.environment.name}"
    if job.status is not Status.COMPLETE:
        return f"At the base, {name} is {job.status}: {job.detail}"
    if not PASSING & job.counts.keys():
        return f"At the base, no test of {name} passed, so no loss can be seen; `farm show {job.run_id}` says why"
    return None
