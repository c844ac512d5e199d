"""Run the probe in a process of its own, where it can neither poison nor hang the job."""

from __future__ import annotations

import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from typing import Any

from .events import EventTail
from .layout import ENTRY
from .processes import kill_group, spawn

PROBE_LIMIT = 60


class Probe:
    def __init__(
        self, folder: Path, file: Path, env: dict[str, str], *, python: str = sys.executable, gpus_only: bool = False
    ) -> None:
        self.facts: dict[str, Any] = {}
        self.output = file.with_suffix(".log")
        self._tail = EventTail(file)
        self._deadline = time.monotonic() + PROBE_LIMIT
        command = [python, str(folder / ENTRY), "probe", str(file), *(["--gpus-only"] if gpus_only else [])]
        self._process = spawn(command, file.parent, env, self.output)

    def poll(self) -> bool:
        """Take in what it has found so far, and say whether it is over."""
        over = self._process.poll() is not None
        if not over and time.monotonic() > self._deadline:
            kill_group(self._process.pid)
            over = True
        for event in self._tail.read():
            self.facts.update(event["facts"])
        return over

    def wait(self) -> dict[str, Any]:
        while not self.poll():
            with suppress(subprocess.TimeoutExpired):
                self._process.wait(1)
        return self.facts
