"""Resolves and builds a job's environment in the background, while its host's GPUs stay at work."""

import threading
from collections.abc import Callable
from concurrent.futures import Future

from orchestrator.backends.protocol import Backend, Say
from orchestrator.dispatch.backlog import Ticket
from orchestrator.dispatch.context import Farm
from orchestrator.model.job import Status
from orchestrator.model.records import ArtifactKind
from orchestrator.store import artifacts, jobs


def prepare_in_background(farm: Farm, backend: Backend, ticket: Ticket, say: Say) -> Future[None]:
    return _in_daemon_thread(lambda: _prepare(farm, backend, ticket, say))


def _prepare(farm: Farm, backend: Backend, ticket: Ticket, say: Say) -> None:
    lines: list[str] = []

    def record(line: str) -> None:
        lines.append(line)
        say(line)

    with farm.database.read() as connection:
        earlier = jobs.lock_of(connection, ticket.job_id)
    try:
        lock = backend.prepare(ticket.spec, earlier, record)
    finally:
        if lines:
            log = artifacts.pack(ArtifactKind.LOG, "build.log", "\n".join([*lines, ""]).encode(errors="replace"))
            with farm.database.write() as connection:
                artifacts.add_artifacts(connection, ticket.job_id, 0, [log])
    with farm.database.write() as connection:
        job = jobs.get_job(connection, ticket.job_id)
        if job.status is Status.QUEUED:
            jobs.set_lock(connection, job.id, lock)
            jobs.update_job(connection, job.id, notes=list(dict.fromkeys([*job.notes, *lock.notes])))


def _in_daemon_thread(work: Callable[[], None]) -> Future[None]:
    """An executor would make Ctrl-C wait for a build of several minutes."""
    future: Future[None] = Future()

    def run() -> None:
        try:
            work()
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
