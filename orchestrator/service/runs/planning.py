"""Checks a request against the files and hosts that it names, and plans it."""

import os
import shutil
import subprocess
import sys
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from orchestrator.audit.claims import check_meanings
from orchestrator.backends.registry import automatic
from orchestrator.config.choices import AUTO, Choices
from orchestrator.config.files import path_from, suggest
from orchestrator.config.folders import SUITES, Home
from orchestrator.config.suites import Changes, built_in_suites, load_suite
from orchestrator.dispatch.health import remembered_pool
from orchestrator.environments.resolve.requirements import check_wishes
from orchestrator.environments.sources.arguments import arguments_for_job
from orchestrator.environments.sources.checkouts import majors_of
from orchestrator.environments.sources.git import checkout_of
from orchestrator.environments.sources.snapshots import freeze_requirement, snapshot
from orchestrator.model.environment import CUDA_MAJORS
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.job import Asked, JobSpec
from orchestrator.model.names import checked_name
from orchestrator.model.suite import MAJOR_PLACEHOLDER, Suite
from orchestrator.payload.staging import probe
from orchestrator.plan.matrix import NO_VARIANT, Plan, PlannedJob, Pool, place_again, plan_jobs
from orchestrator.service.farm import Farm

_PRINT_VERSION = "import sys, importlib.metadata as m; print(m.version(sys.argv[1]))"


@dataclass(frozen=True)
class Request:
    choices: Choices
    folder: Path
    """Relative paths in the choices start here."""
    suite_changes: Changes | None = None
    """In place of those in farm.toml."""


def plan_request(farm: Farm, request: Request, suites: list[Suite] | None = None) -> Plan:
    """Local sources and packages are frozen here, so that later edits can't reach the jobs.

    `suites` take the place of those that the request names.
    """
    home = farm.config.home
    choices = request.choices.over(farm.config.settings.defaults)
    named = {} if suites else _named_suites(farm, request)
    suites = suites or list(named.values())
    if request.choices.mode:
        suites = [suite.model_copy(update={"mode": None}) for suite in suites]
    for suite in suites:
        _check_suite(suite, _origin(farm, suite))
    for option, name in (("--env", choices.env), ("--branch", choices.branch)):
        if name is not None:
            checked_name(option, name)
    frozen = {
        "python": None if choices.python is None else find_interpreter(choices.python, request.folder),
        "with_": tuple(freeze_requirement(requirement, request.folder, home) for requirement in choices.with_),
    }
    folders = source_folders(request, suites)
    plan = plan_jobs(choices.model_copy(update=frozen), suites, _pools(farm, choices))
    for job in plan.jobs:
        check_wishes(job.spec, _origin(farm, job.spec.suite))
    jobs = _with_local_sources(plan.jobs, folders, request, home)
    asked = {suite.name: _asked(farm, request, argument, suite.name) for argument, suite in named.items()}
    jobs = [
        replace(job, spec=job.spec.model_copy(update={"asked": asked.get(job.spec.suite.name), "cold": choices.cold}))
        for job in jobs
    ]
    return replace(plan, jobs=jobs, left_out=[*plan.left_out, *filter(None, map(_git_refusal, folders.values()))])


def _asked(farm: Farm, request: Request, argument: str, suite: str) -> Asked:
    given = request.choices.source.get(suite)
    source = os.path.abspath(path_from(request.folder, given)) if given else None
    return Asked(suite=argument, config=farm.config.written_in, source=source, env=request.choices.env)


def _git_refusal(folder: Path) -> str | None:
    """The tests can run all the same, but an experiment would pass for a run of main."""
    try:
        if not folder.is_relative_to(SUITES):
            checkout_of(folder)
    except Unavailable as error:
        return f"The source's commit and branch are unknown, since {error}"
    return None


def plan_again(farm: Farm, specs: Sequence[JobSpec]) -> list[PlannedJob]:
    """Places jobs that never started, on the hosts as they are now."""
    pools = {
        (asked, hosts): [remembered_pool(farm, backend, hosts) for backend in backends_for(farm, asked)]
        for asked, hosts in {(spec.backend, spec.hosts) for spec in specs}
    }
    return [place_again(spec, pools[spec.backend, spec.hosts]) for spec in specs]


def backends_for(farm: Farm, asked: str, *, interpreter: bool = False) -> list[str]:
    """In order of preference."""
    if asked != AUTO:
        return [asked]
    return automatic(host_tables=bool(farm.config.settings.host), interpreter=interpreter)


def chosen_suites(farm: Farm, request: Request) -> list[Suite]:
    return list(_named_suites(farm, request).values())


def _named_suites(farm: Farm, request: Request) -> dict[str, Suite]:
    """By what `--suite` takes for each in any folder."""
    names, folder = request.choices.suites, request.folder
    if not names:
        names, folder = farm.config.settings.defaults.suites or tuple(built_in_suites()), farm.config.folder
    changes = request.suite_changes or farm.config.suite_changes
    suites = [load_suite(name, folder, changes) for name in dict.fromkeys(names)]
    for name, count in Counter(suite.name for suite in suites).items():
        if count > 1:
            raise BadInput(f"--suite: two of the suites are named {name}; rename one")
    arguments = (
        it if it in built_in_suites() else os.path.abspath(path_from(folder, it)) for it in dict.fromkeys(names)
    )
    return dict(zip(arguments, suites, strict=True))


def source_folders(request: Request, suites: list[Suite]) -> dict[str, Path]:
    folders = {suite.name: suite.source.path for suite in suites if suite.source and suite.source.path}
    names = [suite.name for suite in suites]
    for name, path in request.choices.source.items():
        if name not in names:
            raise BadInput(f"--source {name}={path}: {name} isn't among the suites to run; {suggest(name, names)}")
        folders[name] = path_from(request.folder, path)
    return folders


def _check_suite(suite: Suite, origin: str) -> None:
    check_meanings(suite.skips, origin)
    if NO_VARIANT in suite.variants:
        raise BadInput(f"{origin}: variants.{NO_VARIANT} stands for the suite as it is; rename the variant")


def _origin(farm: Farm, suite: Suite) -> str:
    """Where a fault in the suite was written. A built-in suite is sound as shipped, so there it is farm.toml."""
    changes = farm.config.suite_changes
    return f"{changes.file}: suite.{suite.name}" if suite.name in changes.tables else f"suite {suite.name}"


def _with_local_sources(
    jobs: list[PlannedJob], folders: dict[str, Path], request: Request, home: Home
) -> list[PlannedJob]:
    """The jobs with frozen copies in place of the user's own folders."""
    parts: dict[tuple[str, ...], dict[str, object]] = {}
    changed = []
    for job in jobs:
        folder = folders.get(job.spec.suite.name)
        majors = majors_for(job.spec) if folder or _subdir_needs_major(job.spec.suite) else []
        suite = _for_major(job.spec.suite, majors)
        if (key := (suite.name, *majors)) not in parts:
            parts[key] = {
                "pytest_args": arguments_for_job(request.choices.args, request.folder, suite, folder, majors),
                "source": folder and snapshot(folder, suite, home, majors),
            }
        changed.append(replace(job, spec=job.spec.model_copy(update={"suite": suite, **parts[key]})))
    return changed


def _subdir_needs_major(suite: Suite) -> bool:
    return bool(suite.source and MAJOR_PLACEHOLDER in suite.source.subdir)


def _for_major(suite: Suite, majors: Sequence[str]) -> Suite:
    if not (suite.source and _subdir_needs_major(suite)):
        return suite
    major = next((major for major in majors if major in CUDA_MAJORS), None)
    if major is None:
        raise BadInput(
            f"suite {suite.name}: source.subdir holds {MAJOR_PLACEHOLDER}, but nothing tells the job's CUDA major;"
            " choose a mode with a toolkit, install cuda-bindings in the --python interpreter,"
            " or name the folder in full"
        )
    return suite.model_copy(update={"source": suite.source.for_major(major)})


def majors_for(spec: JobSpec) -> list[str]:
    """`--python` has no CUDA axis, so there the installed package tells which of a checkout's folders is meant."""
    table, version = spec.suite.source, None
    if not (table and ((table.git and table.package) or _subdir_needs_major(spec.suite))):
        return []
    if spec.interpreter:
        package = "cuda-bindings" if _subdir_needs_major(spec.suite) else str(table.package)
        # The job reports an interpreter that doesn't work.
        with suppress(OSError, subprocess.SubprocessError):
            command = [str(spec.interpreter), "-c", _PRINT_VERSION, package]
            version = subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()
    return majors_of(spec, version)


def find_interpreter(python: str, folder: Path) -> str:
    """Absolute but unresolved: following a venv's symlink would leave the venv."""
    path = os.path.expanduser(python)
    found = shutil.which(folder / path if os.path.dirname(path) else path)
    if not found:
        raise BadInput(f"--python {python}: no such interpreter; give the path of a Python executable")
    return os.path.abspath(found)


def _pools(farm: Farm, choices: Choices) -> list[Pool]:
    backends = backends_for(farm, choices.backend, interpreter=bool(choices.python))
    known = {host for backend in backends for host in farm.fleet.hosts_of(backend)}
    for host in choices.host:
        if host not in known:
            raise BadInput(f"--host: no host {host!r}; {suggest(host, known)}")
    return [remembered_pool(farm, backend, choices.host) for backend in backends]


def probe_interpreter(python: str | None) -> dict[str, Any]:
    facts = probe(sys.executable if python is None else find_interpreter(python, Path.cwd()))
    if not facts:
        raise BadInput(f"--python {python}: the probe didn't run there; it needs Python 3.10 or later")
    return facts
