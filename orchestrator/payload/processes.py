"""Starts children, and makes sure that no descendant outlives the runner."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

from pytest_cuda_farm.journal import (
    open_for_appending,
)

_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36
_EXTENDED_LIMIT_INFORMATION, _KILL_ON_JOB_CLOSE = 9, 0x2000
_KILL_PATIENCE = 10
"""Seconds. A process that is stuck in the GPU driver can't be killed at all."""

if sys.platform == "linux":
    _STACK_SIGNAL = signal.SIGRTMAX - 1
elif sys.platform != "win32":
    _STACK_SIGNAL = signal.SIGUSR2

_children: dict[int, subprocess.Popen[bytes]] = {}


def _prctl(option: int, value: int) -> None:
    ctypes.CDLL(None).prctl(option, *map(ctypes.c_ulong, (value, 0, 0, 0)))


def die_with_parent() -> None:
    if sys.platform == "linux":
        _prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def adopt_descendants() -> None:
    """From now on orphans stay within reach of `kill_descendants`."""
    if sys.platform == "linux":
        _prctl(_PR_SET_CHILD_SUBREAPER, 1)
    elif sys.platform == "win32":
        _join_windows_job()


class _ExtendedLimits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION on 64-bit Windows."""

    _fields_ = (("time_limits", ctypes.c_int64 * 2), ("flags", ctypes.c_uint32), ("others", ctypes.c_uint32 * 31))


def _join_windows_job() -> None:
    """The job's only handle is never closed, so Windows ends the job when this process ends."""
    if sys.platform == "win32":
        kernel = ctypes.WinDLL("kernel32")
        kernel.CreateJobObjectW.restype = kernel.GetCurrentProcess.restype = ctypes.c_void_p
        job = ctypes.c_void_p(kernel.CreateJobObjectW(None, None))
        limits = _ExtendedLimits(flags=_KILL_ON_JOB_CLOSE)
        kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits))
        kernel.AssignProcessToJobObject(job, ctypes.c_void_p(kernel.GetCurrentProcess()))


def spawn(command: list[str] | str, cwd: Path, env: dict[str, str], output: Path) -> subprocess.Popen[bytes]:
    """A string is a shell command. The child gets neither the journal nor the lifeline."""
    with output.open("ab") as file:
        child = subprocess.Popen(
            command,
            shell=isinstance(command, str),
            cwd=cwd,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=file,
            stderr=file,
            start_new_session=True,
            preexec_fn=die_with_parent if sys.platform == "linux" else None,
        )
    _children[child.pid] = child
    return child


def prepare_pytest_process(stack_file: Path) -> int:
    """From now on it dies with its parent, and writes its stack when it crashes or is asked. Gives the open file."""
    descriptor = open_for_appending(stack_file)
    die_with_parent()
    if sys.platform != "win32":
        # A group of its own lets the runner end this process's children, and keeps a test's `killpg` off the others.
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
        faulthandler.register(_STACK_SIGNAL, descriptor)
    faulthandler.enable(descriptor)
    return descriptor


def ask_for_stack(pid: int) -> None:
    if sys.platform != "win32":
        with suppress(OSError):
            os.kill(pid, _STACK_SIGNAL)


def kill_group(pid: int) -> None:
    """Kill a process that leads a group, and what it started."""
    if sys.platform == "win32":
        subprocess.run(["taskkill", "/F", "/T", "/PID", str(pid)], capture_output=True, check=False)
    else:
        with suppress(OSError):
            os.killpg(pid, signal.SIGKILL)


def is_dead(pid: int) -> bool:
    """False where it can't be known."""
    if sys.platform != "linux":
        return False
    status = _status(pid)
    return status is None or status[0] == "Z"


def reap_orphans() -> None:
    if sys.platform != "linux":
        return
    with suppress(ChildProcessError):
        while ended := os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            child = _children.pop(ended.si_pid, None)
            if child and child.returncode is None:
                child.wait()
            else:
                os.waitpid(ended.si_pid, 0)


def kill_descendants() -> None:
    for child in list(_children.values()):
        if child.poll() is None:
            kill_group(child.pid)
    if sys.platform != "linux":
        return
    # Killing a child hands its children to this process, so repeating it reaches every descendant.
    deadline = time.monotonic() + _KILL_PATIENCE
    while (children := _own_children()) and time.monotonic() < deadline:
        for pid in children:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.005)
        reap_orphans()


def describe_exit(status: int) -> str:
    if status >= 0:
        return f"exited with status {status}"
    try:
        name = signal.Signals(-status).name
    except ValueError:
        name = f"signal {-status}"
    return f"was killed by {name}" + (", perhaps for using too much memory" if name == "SIGKILL" else "")


def _own_children() -> list[int]:
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if (status := _status(pid)) and status[1] == os.getpid()]


def _status(pid: int) -> tuple[str, int] | None:
    """The state's letter and the parent."""
    try:
        state, parent = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[:2]
    except (OSError, ValueError):
        return None
    return state.decode(), int(parent)
