"""Gets one job ready on one host: its environment is resolved and built, and its folder laid out."""

import shutil
import threading
import time
import uuid
from functools import partial

from orchestrator.backends.protocol import Backend
from orchestrator.dispatch.attempts import lay_out
from orchestrator.dispatch.background import in_background
from orchestrator.dispatch.backlog import Ticket
from orchestrator.dispatch.disk import require_space
from orchestrator.dispatch.shift import Shift
from orchestrator.model.lock import Lock
from orchestrator.model.records import ArtifactKind
from orchestrator.store import artifacts, jobs
from orchestrator.store.database import Connection


class Preparation:
    """Begins at once, in the background."""

    def __init__(self, shift: Shift, backend: Backend, ticket: Ticket) -> None:
        self.ticket = ticket
        self.folder = shift.farm.config.home.work / f"{shift.farm.staging_prefix(shift.run.id)}{uuid.uuid4().hex}"
        self.changed_at = time.monotonic()
        """When it began, and then when it became ready."""
        self._is_discarded, self._copying = False, threading.Lock()
        self.lock = in_background(partial(self._prepare, shift, backend))

    def discard(self) -> None:
        self._is_discarded = True
        self.lock.add_done_callback(lambda _: shutil.rmtree(self.folder, ignore_errors=True))

    def wait_for_copying(self) -> None:
        """Once it is discarded, nothing is written to its folder after this. A build isn't waited for."""
        with self._copying:
            pass

    def _prepare(self, shift: Shift, backend: Backend) -> Lock:
        lock = _build(shift, backend, self.ticket)
        try:
            with self._copying:
                if not self._is_discarded:
                    lay_out(self.folder, lock)
        except OSError as error:
            require_space(shift.farm.config.home, shift.run.id, error)
            raise
        self.changed_at = time.monotonic()
        return lock


def _build(shift: Shift, backend: Backend, ticket: Ticket) -> Lock:
    lines: list[str] = []

    def record(line: str) -> None:
        lines.append(line)
        shift.activity[ticket.job_id] = line

    try:
        lock = backend.prepare(ticket.spec, ticket.lock, record)
    finally:
        if lines and not shift.over.is_set():
            log = artifacts.pack(ArtifactKind.LOG, "build.log", "\n".join([*lines, ""]).encode(errors="replace"))
            with shift.farm.database.write() as connection:
                artifacts.add_artifacts(connection, ticket.job_id, 0, [log])
    with shift.farm.database.write() as connection:
        # A build that was left behind may end after another host has started the job.
        if not jobs.lock_of(connection, ticket.job_id):
            store_lock(connection, ticket.job_id, lock)
            ticket.lock = lock
    return lock


def store_lock(connection: Connection, job_id: int, lock: Lock) -> None:
    jobs.set_lock(connection, job_id, lock)
    notes = dict.fromkeys([*jobs.get_job(connection, job_id).notes, *lock.notes])
    jobs.update_job(connection, job_id, notes=list(notes))
