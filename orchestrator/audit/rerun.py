"""The command that runs a finding's tests again with the packages of its baseline."""

import shlex
from collections.abc import Iterable, Sequence

from orchestrator.audit.differences import PACKAGES
from orchestrator.audit.ids import parts_of
from orchestrator.audit.subject import Subject
from orchestrator.model.findings import Difference

MAX_TARGETS = 3


def rerun_command(subject: Subject, tests: Sequence[str], changes: Iterable[Difference]) -> str | None:
    packages = {
        change.fact.removeprefix(PACKAGES): change.before for change in changes if change.fact.startswith(PACKAGES)
    }
    pins = [f"{name}=={version}" for name, version in packages.items() if version]
    if not pins:
        return None
    targets = _targets(tests, by_name=subject.pyargs)
    if not subject.command:
        return f"{shlex.join(['pip', 'install', *pins])} && {shlex.join(['pytest', *targets])}"
    options = [word for pin in pins for word in ("--with", pin)]
    return shlex.join([*subject.command, *options, *(["--", *targets] if targets else [])])


def _targets(tests: Sequence[str], *, by_name: bool) -> list[str]:
    """Functions or files, since parameter cases can differ between versions. Nothing stands for the whole suite."""
    parts = [parts_of(test) for test in tests]
    files = sorted({part.file for part in parts})
    if by_name:
        return ["-k", " or ".join(file.rpartition("/")[2] for file in files)] if len(files) <= MAX_TARGETS else []
    functions = sorted({"::".join(filter(None, part[:2])) for part in parts})
    return next((targets for targets in (functions, files) if len(targets) <= MAX_TARGETS), [])
