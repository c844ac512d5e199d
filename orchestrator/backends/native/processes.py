"""Finds and ends the processes of a native attempt, also from a process that didn't start them."""

import contextlib
import os
import time
from dataclasses import dataclass

import psutil

MARK = "FARM_ATTEMPT"
"""Every process of an attempt inherits this variable, so it is found even after it left the session."""

_PAUSE_SECONDS = 0.02


@dataclass(frozen=True)
class Leader:
    """The payload's first process. Its start time tells it from a later one with the same id."""

    pid: int
    started: float

    @classmethod
    def of(cls, pid: int) -> "Leader":
        return cls(pid, _start_time(psutil.Process(pid)))

    def process(self) -> psutil.Process | None:
        with contextlib.suppress(psutil.Error):
            process = psutil.Process(self.pid)
            if abs(_start_time(process) - self.started) < 1.5 and process.status() != psutil.STATUS_ZOMBIE:
                return process
        return None


def _start_time(process: psutil.Process) -> float:
    """Counted from the boot, so that setting the clock doesn't change it."""
    return process.create_time() - psutil.boot_time()


def ask_to_end(leader: Leader, seconds: float) -> None:
    deadline = time.monotonic() + seconds
    if process := leader.process():
        with contextlib.suppress(psutil.Error):
            process.terminate()
    while leader.process() and time.monotonic() < deadline:
        time.sleep(_PAUSE_SECONDS)


def kill_all(name: str, seconds: float) -> bool:
    """False where one outlasts the wait, as a process stuck in the driver does."""
    deadline = time.monotonic() + seconds
    doomed: set[psutil.Process] = set()
    while doomed := {process for process in doomed | _marked(name) if _is_alive(process)}:
        if time.monotonic() > deadline:
            return False
        for process in doomed:
            with contextlib.suppress(psutil.Error):
                process.kill()
        time.sleep(_PAUSE_SECONDS)
    return True


def _marked(name: str) -> set[psutil.Process]:
    found: set[psutil.Process] = set()
    for pid in psutil.pids():
        with contextlib.suppress(psutil.Error, OSError):
            process = psutil.Process(pid)
            if pid != os.getpid() and process not in found and process.environ().get(MARK) == name:
                found.update([process, *process.children(recursive=True)])
    return found


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
