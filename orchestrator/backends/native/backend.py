"""Runs jobs as processes of this machine, in a local prefix or an interpreter of the user's."""

import json
import os
import platform
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path

import psutil

from orchestrator.backends.checks import Check, driver_check, failed
from orchestrator.backends.native.gpus import local_gpus
from orchestrator.backends.native.processes import MARK, Leader, ask_to_end, kill_all
from orchestrator.backends.protocol import LOCAL_HOST, Attempt, Backend, Phase, Say, State, state_after
from orchestrator.config.settings import Config
from orchestrator.environments.indexes import variables_without_toolkit
from orchestrator.environments.interpreter import interpreter_variables, lock_interpreter
from orchestrator.environments.prefixes import prepare_prefix
from orchestrator.environments.toolkit.layout import Layout
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.model.environment import Mode, platform_name
from orchestrator.model.errors import BadInput, HostLost, Unavailable
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec, Lock
from orchestrator.payload.staging import ENTRY

_GRACE_SECONDS = 10
_KILL_SECONDS = 60
_NEEDS_DOCKER = "{} mode needs a container; use --backend docker, or --python for this machine's own toolkit"


def hosts(config: Config) -> dict[str, Backend]:
    return {LOCAL_HOST: NativeBackend(config)}


class NativeBackend(Backend):
    def __init__(self, config: Config) -> None:
        self._config = config
        self._records = config.home.root / "native"
        self._children: dict[str, subprocess.Popen[bytes]] = {}

    def survey(self) -> Host:
        return Host(
            name=LOCAL_HOST,
            backend="native",
            platform=platform_name(platform.system(), platform.machine()),
            cores=len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1,
            memory_mib=psutil.virtual_memory().total // 2**20,
            missing_modes={mode: _NEEDS_DOCKER.format(mode) for mode in (Mode.SYSTEM, Mode.CUSTOM)},
            **local_gpus().under(platform.release())._asdict(),
        )

    def prepare(self, spec: JobSpec, lock: Lock | None, say: Say) -> Lock:
        try:
            return self._prepare(spec, lock, say)
        except OSError as error:
            raise Unavailable(f"can't prepare the environment: {error}") from error

    def _prepare(self, spec: JobSpec, lock: Lock | None, say: Say) -> Lock:
        if spec.interpreter:
            return lock or lock_interpreter(spec, spec.interpreter, self._config.home, say)
        if spec.environment.mode in (Mode.SYSTEM, Mode.CUSTOM):
            raise Unavailable(_NEEDS_DOCKER.format(spec.environment.mode))
        return prepare_prefix(spec, lock, self._config, self._prefixes, say)

    def start(self, attempt: Attempt) -> None:
        python, variables = self._runtime(attempt)
        home = attempt.folder / "home"
        variables |= {"HOME": str(home), "USERPROFILE": str(home)} if os.name == "nt" else {"HOME": str(home)}
        # An empty value would be no variable at all on Windows, and show every GPU.
        variables |= attempt.variables | {"CUDA_VISIBLE_DEVICES": ",".join(attempt.gpus) or "-1", MARK: attempt.name}
        try:
            home.mkdir(exist_ok=True)
            self._records.mkdir(parents=True, exist_ok=True)
            with attempt.journal.open("ab") as journal:
                child = self._children[attempt.name] = subprocess.Popen(
                    [python, attempt.folder / ENTRY, "--lifeline"],
                    cwd=attempt.folder,
                    env=variables,
                    stdin=subprocess.PIPE,
                    stdout=journal,
                    stderr=subprocess.STDOUT,
                    start_new_session=True,
                )
            (self._records / attempt.name).write_text(json.dumps(asdict(Leader.of(child.pid))))
        except (OSError, psutil.Error) as error:
            self.remove(attempt.name)
            raise Unavailable(f"can't start {python}: {error}") from error
        if attempt.on_end:
            threading.Thread(target=_announce_end, args=(child, attempt.on_end), daemon=True).start()

    def poll(self, attempts: Sequence[Attempt]) -> dict[str, State]:
        return {attempt.name: self._state(attempt) for attempt in attempts}

    def stop(self, attempt: Attempt) -> None:
        self._end(attempt.name)

    def exec_command(self, attempt: Attempt) -> list[str]:
        if sys.platform == "win32":
            raise BadInput("a native job has no shell on Windows; repeat it with --backend docker")
        # Any Python will do: it only takes on the job's variables and becomes the shell.
        return [sys.executable, str(attempt.folder / ENTRY)]

    def checks(self) -> list[Check]:
        tables = self._config.settings.host
        # A machine that only sends jobs to others needs no driver.
        if tables and all((table.url or "").startswith("ssh:") for table in tables):
            return []
        gpus, driver, reason, _ = local_gpus()
        if driver and gpus:
            return [driver_check("driver", driver, gpus)]
        return [failed("driver", reason or "", "use --no-gpu")]

    def remove(self, name: str) -> None:
        self._end(name)
        if (child := self._children.pop(name, None)) and child.stdin:
            child.stdin.close()
        (self._records / name).unlink(missing_ok=True)

    def names(self, prefix: str) -> list[str]:
        return sorted(record.name for record in self._records.glob("*") if record.name.startswith(prefix))

    @property
    def _prefixes(self) -> Path:
        return self._config.home.cache / "prefixes"

    def _runtime(self, attempt: Attempt) -> tuple[Path, dict[str, str]]:
        if python := attempt.spec.interpreter:
            return python, interpreter_variables(python)
        layout = Layout(Target.of(attempt.spec.environment), self._prefixes / attempt.lock.key)
        variables = layout.variables(variables_without_toolkit(), cuda_home=attempt.spec.suite.cuda_home)
        return Path(layout.python), variables

    def _leader(self, name: str) -> Leader | None:
        try:
            return Leader(**json.loads((self._records / name).read_text()))
        except (FileNotFoundError, ValueError):
            return None

    def _state(self, attempt: Attempt) -> State:
        child = self._children.get(attempt.name)
        if child:
            running = child.poll() is None
        else:
            leader = self._leader(attempt.name)
            running = bool(leader and leader.process())
        # A payload that was killed leaves its workers behind, and they may hold the GPU.
        if running or not kill_all(attempt.name, _GRACE_SECONDS):
            return State(Phase.RUNNING)
        return state_after(child.returncode if child else None, attempt.journal)

    def _end(self, name: str) -> None:
        child = self._children.get(name)
        if leader := self._leader(name):
            ask_to_end(leader, _GRACE_SECONDS)
        if not kill_all(name, _KILL_SECONDS):
            raise HostLost(f"a process of {name} can't be killed; it may be stuck in the GPU driver")
        if child:
            child.kill()
            child.wait()


def _announce_end(child: subprocess.Popen[bytes], on_end: Callable[[], None]) -> None:
    child.wait()
    on_end()
