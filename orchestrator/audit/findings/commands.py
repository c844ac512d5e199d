"""The commands that run a finding's tests again. Each has to run as it is printed, from any folder."""

import re
import shlex
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from orchestrator.audit.context import Subject
from orchestrator.audit.facts import PACKAGES
from orchestrator.model.environment import NO_DEVICE, SIMULATOR
from orchestrator.model.findings import Difference
from orchestrator.model.job import Invocation, JobSpec, Lock
from orchestrator.model.records import LOCAL
from pytest_cuda_farm.nodeids import collector_hiding, collectors_over, file_of, parts_of

MAX_TARGETS = 3
_OF_COMMIT = re.compile(r"\+(?:.+\.)?g(?:it)?\.?[0-9a-f]{7}")
"""In the version of a build from a checkout, such as 1.2.dev3+g1a2b3c4."""


def invocation_of(known_as: str | None, config: str | None, spec: JobSpec | None, lock: Lock | None) -> Invocation:
    """`known_as` is what `--suite` takes by today's settings, in `config`, for a job that recorded none."""
    asked = spec and spec.asked
    suite, config = (asked.suite, asked.config) if asked else (known_as, config)
    interpreter = str(spec.interpreter) if spec and spec.interpreter else None
    local, root = (lock.local, lock.source and lock.source.folder.resolve()) if lock else ({}, None)
    own = frozenset(name for name, path in local.items() if root and path.is_relative_to(root))
    if suite is None:
        return Invocation(interpreter=interpreter, in_source=own)
    start = "farm", *(("--config", config) if config else ()), "run", "--suite", suite
    if spec is None:
        return Invocation(start)
    built_here = {str(path): name for name, path in local.items()}
    packages = {it: built_here.get(it.partition("[")[0]) or _name_in(it) for it in spec.with_packages}
    return Invocation((*start, *_options(spec)), packages, spec.environment.pins, spec.pytest_args, interpreter, own)


def _options(spec: JobSpec) -> Iterator[str]:
    environment, asked = spec.environment, spec.asked
    built = {
        "--mode": environment.mode,
        "--cu": environment.cuda,
        "--python-version": environment.python,
        "--platform": environment.mode and environment.platform,
    }
    given = {"--python": spec.interpreter, "--env": asked.env if asked else environment.name}
    options = {
        "--source": asked and asked.source and f"{spec.suite.name}={asked.source}",
        **(given if spec.interpreter else built),
        "--variant": environment.variant,
        "--gpu": spec.gpu_model if spec.gpus else None,
        "--gpus": spec.gpus if spec.gpus != spec.suite.gpus else None,
        "--driver": environment.driver if spec.gpus else None,
        "--backend": spec.backend,
        "--host": ",".join(spec.hosts),
        "--host-label": ",".join(environment.host_labels),
    }
    yield from (word for option, value in options.items() if value for word in (option, str(value)))
    yield from _each("--variable", environment.variables)
    yield from _each("--without", spec.without_packages)
    if spec.suite.gpus and not spec.gpus and environment.device in (NO_DEVICE, SIMULATOR):
        yield "--no-gpu"


def reproduce_command(subject: Subject, tests: Sequence[str]) -> str:
    return _run(subject, tests, {}, "-rs")


def rerun_command(subject: Subject, tests: Sequence[str], changes: Iterable[Difference]) -> str | None:
    """With the changed packages as they were at the baseline, as far as an index can supply them."""
    how = subject.invocation
    changed = {it.fact.removeprefix(PACKAGES): it.before for it in changes if it.fact.startswith(PACKAGES)}
    before = {name: it for name, it in changed.items() if name not in how.in_source and not _OF_COMMIT.search(it or "")}
    if not before:
        return None
    if how.command and not how.interpreter:
        return _run(subject, tests, before)
    pip, yes, into = ["pip"], ["-y"], []
    if how.interpreter and subject.flat_facts.get(f"{PACKAGES}pip"):
        pip = [how.interpreter, "-m", "pip"]
    elif how.interpreter:
        pip, yes, into = [sys.executable, "-m", "uv", "pip"], [], ["--python", how.interpreter]
    pins, added = _pins(before), [name for name, version in before.items() if version is None]
    steps = [pins and [*pip, "install", *into, *pins], added and [*pip, "uninstall", *yes, *into, *added]]
    return " && ".join([*map(shlex.join, filter(None, steps)), _run(subject, tests, {})])


def _run(subject: Subject, tests: Sequence[str], versions: dict[str, str | None], *reporting: str) -> str:
    """`reporting` is for bare pytest, which doesn't list skips unasked."""
    how, targets = subject.invocation, _targets(subject, tests)
    if not how.command:
        return shlex.join([*([how.interpreter, "-m"] if how.interpreter else []), "pytest", *reporting, *targets])
    kept = [it for it, name in how.packages.items() if name not in versions]
    words = [
        *_each("--pin", (it for it in kept if it in how.pins)),
        *_each("--with", [*(it for it in kept if it not in how.pins), *_pins(versions)]),
        *_each("--without", (name for name, version in versions.items() if version is None)),
    ]
    arguments = [*_without_targets(how.arguments, subject), *targets] if targets else how.arguments
    # Without arguments it would count as a night of main.
    return shlex.join([*how.command, *words, *(["--", *arguments] if arguments else ["--branch", LOCAL])])


def _targets(subject: Subject, tests: Sequence[str]) -> list[str]:
    """Functions or files, since parameter cases can differ between versions. Nothing stands for the whole suite.

    pytest refuses an id that it can't collect, so a test that is gone or hidden is named by its file.
    """
    files = sorted({file_of(test) for test in tests})
    if subject.pyargs:
        return ["-k", " or ".join(file.rpartition("/")[2] for file in files)] if len(files) <= MAX_TARGETS else []
    collected = {test.partition("[")[0] for test in subject.results}
    if not {file_of(test) for test in collected}.issuperset(files):
        return []
    functions = sorted({"::".join(filter(None, parts_of(test)[:2])) for test in tests})
    is_hidden = any(collector_hiding(test, subject.collectors) for test in functions[:MAX_TARGETS])
    choices = [functions, files] if collected.issuperset(functions) and not is_hidden else [files]
    return next((targets for targets in choices if len(targets) <= MAX_TARGETS), [])


def _without_targets(arguments: Sequence[str], subject: Subject) -> Iterator[str]:
    """The options that the job gave pytest, such as `--run-slow`."""
    places = {place for test in subject.results for place in (test, *collectors_over(test))} if arguments else set()
    for previous, word in pairwise(["", *arguments]):
        is_value = previous in ("-k", "-m", "--ignore", "--deselect")
        if is_value or word.startswith("-") or word.partition("::")[0].rstrip("/") not in places:
            yield word


def _pins(versions: dict[str, str | None]) -> list[str]:
    return [f"{name}=={version}" for name, version in versions.items() if version]


def _each(option: str, values: Iterable[str]) -> list[str]:
    return [word for value in values for word in (option, value)]


def _name_in(requirement: str) -> str | None:
    try:
        return canonicalize_name(Requirement(requirement).name)
    except InvalidRequirement:
        return None
