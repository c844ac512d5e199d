"""Resolves and builds one job's environment on one host, and stores the lock and the build's log."""

from orchestrator.backends.protocol import Backend
from orchestrator.dispatch.backlog import Ticket
from orchestrator.dispatch.shift import Shift
from orchestrator.model.lock import Lock
from orchestrator.model.records import ArtifactKind
from orchestrator.store import artifacts, jobs
from orchestrator.store.database import Connection


def prepare(shift: Shift, backend: Backend, ticket: Ticket) -> Lock:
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
