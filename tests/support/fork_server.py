"""Runs `farm` without paying for its imports each time: a server imports it once, and forks for each command.

A command is still a process of its own, with its own folder, variables, session, streams and exit code.
"""

import atexit
import contextlib
import gc
import importlib
import json
import os
import pkgutil
import select
import signal
import socket
import subprocess
import sys
import tempfile
import threading

PRELOADED_PARTS = ["cli", "service", "investigate", "dispatch", "audit", "ingest", "store", "backends"]
NOT_PRELOADED = ["migrations", "kubernetes"]
PRELOADED_LIBRARIES = ["alembic.command", "alembic.config", "alembic.op", "sqlalchemy.dialects.sqlite"]
# Read by the loader or the interpreter as it starts, which is too early for a fork to change them.
START_UP_VARIABLES = ("PYTHON", "LD_", "LC_", "LANG", "TZ", "HOME")
LONGEST_REQUEST = 2**17


def start_up_variables(variables):
    return {name: value for name, value in variables.items() if name.startswith(START_UP_VARIABLES)}


class ForkServer:
    """Starts at the first command, and ends with this process. With `code`, the farm is the one in that folder."""

    def __init__(self, variables, code=None):
        self._variables = variables
        self._command = [sys.executable, "-P", __file__, *([code] if code else [])]
        self._lock = threading.Lock()
        self._process = None

    def can_run(self, argv, variables):
        is_short = len(json.dumps([argv, variables])) < LONGEST_REQUEST // 2
        return is_short and start_up_variables(variables) == start_up_variables(self._variables)

    def run(self, argv, folder, variables, timeout):
        request = json.dumps([argv, str(folder), variables]).encode()
        ours, theirs = socket.socketpair()
        ours.settimeout(timeout)
        with (
            tempfile.TemporaryFile("w+") as stdout,
            tempfile.TemporaryFile("w+") as stderr,
            ours,
            ours.makefile() as reply,
        ):
            with theirs:
                socket.send_fds(self._requests(), [request], [stdout.fileno(), stderr.fileno(), theirs.fileno()])
            pid = reply.readline()
            assert pid, f"the fork server has ended:\n{self._process.stderr.read()}"
            try:
                status = int(reply.readline())
            except BaseException:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
                raise
            stdout.seek(0)
            stderr.seek(0)
            return subprocess.CompletedProcess(argv, status, stdout.read(), stderr.read())

    def close(self):
        if self._process:
            self._socket.close()
            self._process.communicate()

    def _requests(self):
        with self._lock:
            if not self._process:
                self._socket, theirs = socket.socketpair(type=socket.SOCK_SEQPACKET)
                with theirs:
                    self._process = subprocess.Popen(
                        self._command,
                        env=self._variables,
                        stdin=theirs,
                        stdout=subprocess.PIPE,
                        stderr=subprocess.PIPE,
                        text=True,
                    )
        return self._socket


def exit_at_once():
    """Taking two thousand modules apart would cost a short command more than its work."""
    if isinstance(exit_status, int):
        sys.stdout.flush()
        sys.stderr.flush()
        os._exit(exit_status)


def preload():
    gc.disable()
    # Registered first, so it runs last.
    atexit.register(exit_at_once)
    for part in PRELOADED_PARTS:
        package = importlib.import_module(f"orchestrator.{part}")
        for module in pkgutil.walk_packages(getattr(package, "__path__", []), f"{package.__name__}."):
            if not any(part in module.name for part in NOT_PRELOADED):
                importlib.import_module(module.name)
    for name in PRELOADED_LIBRARIES:
        importlib.import_module(name)
    main = importlib.import_module("orchestrator.cli.main").main
    gc.freeze()
    gc.enable()
    return main


def become_next_command():
    """Returns only in a fork, which is then set up as the command's process."""
    running = {}

    def report_exits():
        for pid in list(running):
            ended, status = os.waitpid(pid, os.WNOHANG)
            if ended:
                with running.pop(pid) as reply, contextlib.suppress(BrokenPipeError):
                    reply.send(b"%d\n" % os.waitstatus_to_exitcode(status))

    requests = socket.socket(fileno=os.dup(0))
    exits, wake_up = socket.socketpair()
    wake_up.setblocking(False)
    signal.set_wakeup_fd(wake_up.fileno())
    signal.signal(signal.SIGCHLD, lambda *_: None)
    while True:
        if exits in select.select([requests, exits], [], [])[0]:
            exits.recv(4096)
            report_exits()
            continue
        request, streams, _, _ = socket.recv_fds(requests, LONGEST_REQUEST, 3)
        if not request:
            sys.exit()
        stdout, stderr, reply = *streams[:2], socket.socket(fileno=streams[2])
        if not (pid := os.fork()):
            break
        running[pid] = reply
        reply.send(b"%d\n" % pid)
        os.close(stdout)
        os.close(stderr)

    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    signal.set_wakeup_fd(-1)
    for unused in (requests, exits, wake_up, reply, *running.values()):
        unused.close()
    for target, stream in enumerate([os.open(os.devnull, os.O_RDONLY), stdout, stderr]):
        os.dup2(stream, target)
        os.close(stream)
    sys.argv, folder, variables = json.loads(request)
    os.setsid()
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    tempfile.tempdir = None


if __name__ == "__main__":
    sys.path[:0] = sys.argv[1:]
    exit_status = None
    main = preload()
    become_next_command()
    try:
        main()
    except SystemExit as ending:
        exit_status = ending.code or 0
        raise
