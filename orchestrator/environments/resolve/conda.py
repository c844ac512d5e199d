"""Conda packages: from specs to pins, and from pins to a prefix."""

import json
import os
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path, PurePath

from orchestrator.environments.cache import digest, make_once
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.tools import run_tool

_WORKER = Path(__file__).with_name("conda_worker.py")


def solve_conda(specs: Sequence[str], platform: str, indexes: Indexes) -> dict[str, str]:
    return _ask(f"resolve conda packages for {platform}", indexes, platform=platform, specs=specs)


def install_conda(
    pins: Mapping[str, str], platform: str, prefix: Path, indexes: Indexes, destination: PurePath | None = None
) -> None:
    """`destination` is where the prefix will lie in an image."""
    places = {"prefix": str(prefix), "destination": destination and str(destination)}
    _ask("install conda packages", indexes, platform=platform, pins=pins, **places)


def python_of_this_machine(spec: str, indexes: Indexes) -> Path:
    """An interpreter that runs here, whichever platform the environments are for."""
    prefix = indexes.cache / "prefixes" / f"interpreter-{digest(spec)}"

    def install() -> None:
        pins = _ask(f"resolve {spec} for this machine", indexes, platform=None, specs=[spec])
        _ask(f"install {spec}", indexes, platform=None, pins=pins, prefix=str(prefix), destination=None)

    return make_once(prefix, install) / ("python.exe" if os.name == "nt" else "bin/python")


def _ask(task: str, indexes: Indexes, **request: object) -> dict[str, str]:
    request |= {"channel": indexes.conda_channel, "cache": str(indexes.cache / "conda")}
    answer = run_tool(task, [sys.executable, "-P", _WORKER], indexes.local_variables(), json.dumps(request))
    return dict(sorted(json.loads(answer).items()))
