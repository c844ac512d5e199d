"""Holds a job's environment open as a scratch job, with its GPUs leased, for as long as a shell needs it."""

import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import wait
from contextlib import contextmanager
from dataclasses import dataclass

from orchestrator.dispatch.attempts import attempt_of
from orchestrator.dispatch.background import in_background
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.ending import Ending
from orchestrator.ingest.journal import JournalReader
from orchestrator.investigate.doors import Door, door_of
from orchestrator.model.errors import FarmError
from orchestrator.model.job import Status
from orchestrator.model.records import Job
from orchestrator.payload.shell import SHELL
from orchestrator.service.scratch import origin_of, run_scratch, scratches_of
from orchestrator.store import attempts

_CLOSED = Ending(Status.CANCELLED, "The shell was closed")


@dataclass(frozen=True)
class Entrance:
    command: list[str]
    """Starts the shell. One more word is a command line for it to run."""
    problems: list[str]
    """Of the suite's set-up commands."""


@contextmanager
def opened(farm: Farm, job: Job, say: Callable[[str], None]) -> Iterator[Entrance]:
    spec, lock = origin_of(farm, job)
    door, closed = door_of(spec.backend), threading.Event()
    # Without workers, a debugger gets the terminal.
    suite = spec.suite.model_copy(update={"pytest": spec.suite.pytest.model_copy(update={"workers": 0})})
    spec = spec.model_copy(update={"suite": suite, "only": None, "instruments": {SHELL: None}})
    entrances: list[Entrance] = []
    said: set[str] = set()

    def look(jobs: Sequence[Job], activity: Mapping[int, str]) -> None:
        if not entrances:
            for line in set(activity.values()) - said:
                said.add(line)
                say(line)
            entrances.extend(_entrances(farm, jobs[0], door))

    watcher = Watcher(look, lambda run_id: _CLOSED if closed.is_set() else None)
    scratch_run = in_background(lambda: run_scratch(farm, [(spec, lock)], watcher))
    try:
        while not entrances:
            if wait([scratch_run], 0.1).done:
                raise FarmError(f"the shell couldn't be opened: {scratches_of(farm, scratch_run.result())[0].problem}")
        yield entrances[0]
    finally:
        closed.set()
        wait([scratch_run])


def _entrances(farm: Farm, job: Job, door: Door) -> Iterator[Entrance]:
    """None until the job has been set up."""
    with farm.database.read() as connection:
        records = attempts.open_attempts(connection, job.run_id)
    for record in records:
        attempt = attempt_of(farm, record)
        for problems in JournalReader(attempt.journal).finish().notes.get(SHELL, []):
            yield Entrance([*door(farm.config, record.host, attempt), SHELL], problems)
