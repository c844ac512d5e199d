"""Runs jobs as Slurm batch jobs, each named as its attempt. Inputs and results travel over the shared file system."""

import math
import shutil
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from orchestrator.backends.clusters import model_for
from orchestrator.backends.protocol import Attempt, Backend, Phase, Say, State
from orchestrator.backends.slurm import commands as slurm
from orchestrator.backends.slurm import states as folders
from orchestrator.backends.slurm.commands import Entry, Nodes, QueueFull
from orchestrator.backends.slurm.offers import describe, gpu_models, unfit_nodes
from orchestrator.backends.slurm.script import SCRIPT, Runtimes, passed_variables, sbatch_options, script
from orchestrator.backends.slurm.states import is_final, state_at_end, state_in_queue
from orchestrator.config.files import path_from
from orchestrator.config.settings import Config
from orchestrator.model.errors import BadInput, HostLost, Unavailable
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec, Lock

_END_SECONDS = 300
"""Slurm gives a cancelled job KillWait to end, and then runs the site's epilog."""
_PAUSE_SECONDS = 0.5
_SUBMITTED = State(Phase.WAITING, "submitted to Slurm")


@dataclass(frozen=True)
class _Queue:
    taken: float
    """When squeue was started: it shows all that was submitted before."""
    jobs: dict[str, list[Entry]]

    def entry(self, name: str) -> Entry | None:
        """sbatch repeats a request that timed out, so a name can have two jobs. A live one counts first."""
        return min(self.jobs.get(name, []), key=lambda job: (is_final(job), int(job.id)), default=None)

    def holds(self, name: str) -> bool:
        return not all(map(is_final, self.jobs.get(name, [])))


def hosts(config: Config) -> dict[str, Backend]:
    return {"slurm": SlurmBackend(config)}


class SlurmBackend(Backend):
    def __init__(self, config: Config) -> None:
        if not (table := config.settings.slurm):
            raise BadInput("farm.toml has no [slurm] table; add one, with folder set to a folder that the nodes share")
        self._table = table
        self._runtimes = Runtimes(config, table, path_from(config.folder, table.folder))
        self._attempts = self._runtimes.shared / "attempts"
        self._nodes: list[Nodes] | None = None
        self._asking = threading.Lock()
        self._latest = _Queue(-math.inf, {})
        self._submitted: dict[str, float] = {}
        """A time from which each attempt's job is in the queue, if it ever will be."""
        self._held_back: dict[str, float] = {}
        """When the site's limit last refused each."""

    def survey(self) -> Host:
        self._nodes = slurm.nodes()
        return describe(self._table, self._nodes)

    def prepare(self, spec: JobSpec, lock: Lock | None, say: Say) -> Lock:
        try:
            return self._runtimes.prepare(spec, lock, say)
        except OSError as error:
            raise Unavailable(f"can't prepare the environment: {error}") from error

    def start(self, attempt: Attempt) -> None:
        folder = self._folder(attempt.name)
        try:
            folders.share(attempt, folder, script(attempt, self._runtimes.launch(attempt, folder)))
        except OSError as error:
            shutil.rmtree(folder, ignore_errors=True)
            raise Unavailable(f"can't write to [slurm] folder: {error}") from error
        self._submit(attempt)

    def poll(self, attempts: Sequence[Attempt]) -> dict[str, State]:
        states = self._submit_held_back(attempts)
        since = time.monotonic() - self._table.poll_seconds
        for attempt in attempts:
            if attempt.name in states or attempt.name in self._submitted:
                continue
            if folders.is_being_submitted(attempt):
                states[attempt.name] = _SUBMITTED
            else:
                since = self._submitted[attempt.name] = time.monotonic()
        queue = self._queue(since)
        for attempt in attempts:
            if attempt.name not in states and (state := self._state_in(queue, attempt.name)):
                states[attempt.name] = state
        for attempt in attempts:
            if attempt.name not in states or states[attempt.name].phase is Phase.RUNNING:
                folders.fetch_journal(attempt, self._folder(attempt.name))
        return states | self._endings(queue, [attempt for attempt in attempts if attempt.name not in states])

    def stop(self, attempt: Attempt) -> None:
        deadline = time.monotonic() + _END_SECONDS
        while folders.is_being_submitted(attempt):
            _pause(deadline, f"the sbatch for {attempt.name} doesn't return")
        self._end(attempt.name)
        folders.fetch_journal(attempt, self._folder(attempt.name))

    def remove(self, name: str) -> None:
        self._end(name)
        shutil.rmtree(self._folder(name), ignore_errors=True)
        self._submitted.pop(name, None)

    def names(self, prefix: str) -> list[str]:
        queue = self._queue(time.monotonic())
        names = {*filter(queue.holds, queue.jobs), *(folder.name for folder in self._attempts.glob("*"))}
        return sorted(name for name in names if name.startswith(prefix))

    def _folder(self, name: str) -> Path:
        return self._attempts / name

    def _queue(self, since: float) -> _Queue:
        """One answer of squeue serves every run and thread, unless it is older than `since`."""
        with self._asking:
            if self._latest.taken < since:
                self._latest = _Queue(time.monotonic(), slurm.queue())
            return self._latest

    def _submit(self, attempt: Attempt) -> None:
        name, folder = attempt.name, self._folder(attempt.name)
        self._held_back.pop(name, None)
        try:
            launch = self._runtimes.launch(attempt, folder)
            options = [*launch.options, *self._options(attempt, folder), str(folder / SCRIPT)]
            with folders.locked_receipt(attempt) as receipt:
                slurm.submit(options, {**passed_variables(attempt), **launch.early_variables}, receipt)
            self._submitted[name] = time.monotonic()
        except QueueFull:
            self._held_back[name] = time.monotonic()
        except HostLost:
            # The job may have arrived all the same, and then it needs its folder.
            raise
        except Unavailable:
            shutil.rmtree(folder, ignore_errors=True)
            raise

    def _options(self, attempt: Attempt, folder: Path) -> list[str]:
        spec, table = attempt.spec, self._table
        if not spec.gpus:
            return sbatch_options(attempt, table, None, (), folder)
        nodes = self._nodes or slurm.nodes()
        gpu = model_for(spec, gpu_models(table, nodes))
        return sbatch_options(attempt, table, gpu, unfit_nodes(table, gpu, nodes, spec.environment.cuda_major), folder)

    def _submit_held_back(self, attempts: Sequence[Attempt]) -> dict[str, State]:
        """Tries them in turn until Slurm refuses one. Returns the states of those that it doesn't have."""
        held = [attempt for attempt in attempts if attempt.name in self._held_back]
        states = {}
        if held and time.monotonic() > self._held_back[held[0].name] + self._table.poll_seconds:
            for attempt in held:
                try:
                    self._submit(attempt)
                except HostLost:
                    raise
                except Unavailable as error:
                    states[attempt.name] = State(Phase.ENDED, str(error))
                if attempt.name in self._held_back:
                    break
        waiting = State(Phase.WAITING, "waiting for room under Slurm's limit on submitted jobs")
        return states | {attempt.name: waiting for attempt in held if attempt.name in self._held_back}

    def _state_in(self, queue: _Queue, name: str) -> State | None:
        if queue.taken < self._submitted[name]:
            return _SUBMITTED
        entry = queue.entry(name)
        return state_in_queue(entry) if entry else None

    def _endings(self, queue: _Queue, attempts: Sequence[Attempt]) -> dict[str, State]:
        traces = {attempt.name: folders.traces_of(attempt, self._folder(attempt.name)) for attempt in attempts}
        forgotten = [it for it in attempts if not queue.entry(it.name) and not traces[it.name].finished]
        accounts = slurm.accounted([job for attempt in forgotten if (job := folders.job_id(attempt))])
        return {name: state_at_end(queue.entry(name) or accounts.get(name), traces[name]) for name in traces}

    def _end(self, name: str) -> None:
        """Asks Slurm nothing about a job that was seen to end."""
        self._held_back.pop(name, None)
        latest = self._latest
        if latest.taken >= self._submitted.get(name, math.inf) and not latest.holds(name):
            return
        slurm.cancel(name)
        self._submitted[name] = cancelled = time.monotonic()
        while self._queue(max(cancelled, time.monotonic() - _PAUSE_SECONDS)).holds(name):
            _pause(cancelled + _END_SECONDS, f"Slurm doesn't end the job {name}; its node may be stuck")


def _pause(deadline: float, failure: str) -> None:
    if time.monotonic() > deadline:
        raise HostLost(failure)
    time.sleep(_PAUSE_SECONDS)
