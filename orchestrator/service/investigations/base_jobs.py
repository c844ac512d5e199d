"""The jobs that a check runs at the merge base: its own suites and dependencies, in the change's environments."""

import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from orchestrator.audit.findings.waiver_file import RepoAcceptance, waivers_path
from orchestrator.config.files import path_from
from orchestrator.config.folders import SUITES
from orchestrator.config.settings import load_settings
from orchestrator.config.suites import Changes, built_in_suites
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.resolve.locks import Resolver, keyed
from orchestrator.environments.resolve.requirements import wishes_of
from orchestrator.environments.sources.git import ask
from orchestrator.environments.sources.package_folders import is_package
from orchestrator.environments.sources.snapshots import (
    is_project,
    locate,
    split_extras,
)
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.investigate.check import Base, changed_checkout, copy_base
from orchestrator.model.environment import Mode
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.job import JobSpec, Lock, Source
from orchestrator.model.records import Job
from orchestrator.model.suite import Suite
from orchestrator.plan.matrix import Plan
from orchestrator.service.farm import Farm
from orchestrator.service.runs.planning import Request, chosen_suites, plan_request, source_folders


class Pair(NamedTuple):
    """A job of the change, and what the base runs beside it."""

    job: Job
    lock: Lock
    base_spec: JobSpec
    base_lock: Lock
    removed: tuple[str, ...] = ()
    added: tuple[str, ...] = ()
    failure: str | None = None
    problem: str | None = None


class Earlier(NamedTuple):
    """What the base's own files say."""

    suites: dict[str, Suite]
    acceptances: tuple[RepoAcceptance, ...]


def plan_base(farm: Farm, request: Request, ref: str) -> tuple[Base, Plan, Earlier]:
    suites = chosen_suites(farm, request)
    sources = {name: path for name, path in source_folders(request, suites).items() if not path.is_relative_to(SUITES)}
    # The base may keep a package in another folder, which is found from the root.
    movable = [suite for suite in suites if suite.name in sources and is_package(sources[suite.name], suite)]
    sources |= {suite.name: locate(sources[suite.name], suite)[0] for suite in movable}
    paths = {entry: path_from(request.folder, split_extras(entry)[0]) for entry in request.choices.with_}
    projects = {entry: path for entry, path in paths.items() if is_project(path)}
    checkout = changed_checkout(request.folder, [*sources.values(), *projects.values()])
    # Planning freezes what it takes from the base, so the clone needn't outlast it.
    with tempfile.TemporaryDirectory(prefix="farm-base-") as folder:
        base = copy_base(checkout, ref, Path(folder, checkout.name))
        at_base = {
            "args": (),  # Their paths lie in the working tree, so the base takes them from the change's jobs.
            "suites": _suite_files(farm, request, base),
            "source": request.choices.source | {name: _folder_at(base, path) for name, path in sources.items()},
            "with_": tuple(
                _folder_at(base, projects[it]) + it.removeprefix(split_extras(it)[0]) if it in projects else it
                for it in request.choices.with_
            ),
        }
        earlier = Request(request.choices.model_copy(update=at_base), request.folder, _suite_changes(farm, base))
        own = {suite.name: suite for suite in chosen_suites(farm, earlier)}
        comparable = [_comparable(own[suite.name], suite) for suite in suites if suite.name in own]
        accepted = base.acceptances(waivers_path(farm.config.folder))
        return base, plan_request(farm, earlier, comparable), Earlier(own, accepted)


def _comparable(earlier: Suite, changed: Suite) -> Suite:
    """The base's suite in the change's environments. What the change leaves out may harm the GPU on either side."""
    paths = {entry.path for entry in earlier.leave_out}
    taken = {
        "leave_out": (*earlier.leave_out, *(entry for entry in changed.leave_out if entry.path not in paths)),
        "variants": changed.variants | earlier.variants,
        "no_gpu": earlier.no_gpu or changed.no_gpu,
        "gpus": changed.gpus,
        "mode": changed.mode,
    }
    return earlier.model_copy(update=taken)


def _suite_changes(farm: Farm, base: Base) -> Changes:
    """The base's own, because a change can also stop tests there. A farm.toml that git ignores is no part of it."""
    changes = farm.config.suite_changes
    earlier = base.counterpart(changes.file)
    if earlier and earlier.is_file():
        return changes._replace(tables=load_settings(earlier).suite)
    if not earlier or ask(base.checkout, "check-ignore", "--", str(changes.file.resolve())):
        return changes
    # The base too has to find its tests, and what they need.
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


def pair_with_base(farm: Farm, job: Job, changed: JobSpec, lock: Lock, spec: JobSpec) -> Pair:
    """`spec` is the base's. Where it lacks an extra, group or file that the suite names, it gets the change's."""
    spec = spec.model_copy(update={"pytest_args": changed.pytest_args})
    source = spec.source or lock.source
    if spec.interpreter:
        return Pair(job, lock, spec, lock.model_copy(update={"source": source}))
    target = Target.of(spec.environment)
    try:
        before, after = _asked(spec, target, source), _asked(changed, target, lock.source)
    except Unavailable as error:
        return Pair(job, lock, spec, _borrowed(changed, lock, spec), failure=str(error))
    resolver = Resolver(spec, target, Indexes.of(farm.config), farm.config.home, lambda _: None)
    pair = Pair(job, lock, spec, lock, tuple(sorted(before - after)), tuple(sorted(after - before)))
    try:
        return pair._replace(base_lock=resolver.lock_like(changed, lock))
    except Unavailable as error:
        problem = f"At the base, {job.suite} in {job.environment.name} can't have its own dependencies: {error}"
        return Pair(job, lock, spec, _borrowed(changed, lock, spec), problem=problem)


def _borrowed(changed: JobSpec, lock: Lock, spec: JobSpec) -> Lock:
    """The change's published packages, with the base's tests and its own builds of the local ones."""
    source = spec.source or lock.source
    paths = zip(changed.with_packages, spec.with_packages, strict=True)
    moved = {Path(split_extras(new)[0]): Path(split_extras(old)[0]) for new, old in paths}
    local = {name: _at_base(path, moved, lock.source, source) for name, path in lock.local.items()}
    return keyed(lock.model_copy(update={"source": source, "local": local}), Target.of(spec.environment))


def _at_base(path: Path, moved: Mapping[Path, Path], changed: Source | None, base: Source | None) -> Path:
    """The base's copy of a local package, if it has one."""
    if changed and base and path.is_relative_to(changed.folder.resolve()):
        earlier = base.folder / path.relative_to(changed.folder.resolve())
        return earlier if earlier.is_file() or is_project(earlier) else path
    return moved.get(path, path)


def _asked(spec: JobSpec, target: Target, source: Source | None) -> set[str]:
    install = spec.suite.install
    conda = (f"{name} (conda)" for name in install.conda if target.mode is Mode.CONDA)
    return {*wishes_of(spec, target, source, ()).requirements, *conda, *(f"{it} (system)" for it in install.system)}
