"""The facts of an interpreter outside any job."""

import sys
from pathlib import Path
from typing import Any

from orchestrator.model.errors import BadInput
from orchestrator.payload.staging import probe
from orchestrator.service.planning import find_interpreter


def probe_interpreter(python: str | None) -> dict[str, Any]:
    facts = probe(sys.executable if python is None else find_interpreter(python, Path.cwd()))
    if not facts:
        raise BadInput(f"--python {python}: the probe didn't run there; it needs Python 3.10 or later")
    return facts
