"""What the threads that work on one run share."""

import threading
import time
from dataclasses import dataclass, field
from datetime import UTC, datetime

from orchestrator.dispatch import health
from orchestrator.dispatch.backlog import Backlog, Ticket
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.ending import Ending
from orchestrator.model.host import Host
from orchestrator.model.job import Status
from orchestrator.model.records import Run
from orchestrator.plan.placement import refusal
from orchestrator.store import attempts, jobs, queue
from orchestrator.store.database import Connection


@dataclass(eq=False)
class Post:
    """One host's standing in the run. Only its own thread changes it."""

    backend: str
    name: str
    survey: Host | None = None
    silence: str | None = None
    """Why it doesn't answer just now."""
    set_aside: bool = False
    closed: str | None = None
    """Why no job should wait for it."""
    failed_at: datetime | None = None
    wake: threading.Event = field(default_factory=threading.Event)

    def serves(self, ticket: Ticket) -> bool:
        return ticket.spec.backend == self.backend and self.name in (ticket.spec.hosts or [self.name])

    def refusal(self, ticket: Ticket) -> str | None:
        if reason := self.closed or ticket.refusals.get(self.name):
            return reason
        return refusal(ticket.spec, self.survey) if self.survey else None

    def is_trusted_with(self, ticket: Ticket) -> bool:
        return not (self.silence or self.set_aside or ticket.setbacks[self.name] or self.refusal(ticket))


@dataclass
class Shift:
    farm: Farm
    run: Run
    backlog: Backlog = field(default_factory=Backlog)
    posts: list[Post] = field(default_factory=list)
    began: float = field(default_factory=time.monotonic)
    activity: dict[int, str] = field(default_factory=dict)
    """What each queued job is waiting for, by id."""
    over: threading.Event = field(default_factory=threading.Event)
    changed: threading.Event = field(default_factory=threading.Event)
    """Wakes the dispatcher when the run may have ended."""

    def posts_for(self, ticket: Ticket) -> list[Post]:
        return [post for post in self.posts if post.serves(ticket)]

    def may_take(self, post: Post, ticket: Ticket) -> bool:
        """A host that keeps failing, or that lost this job before, gets it only where no sound host could."""
        if not post.serves(ticket) or post.refusal(ticket):
            return False
        return post.is_trusted_with(ticket) or not any(it.is_trusted_with(ticket) for it in self.posts_for(ticket))

    def blame(self, post: Post, why: str) -> None:
        post.failed_at = datetime.now(UTC)
        health.note_failure(self.farm, post.backend, post.name, why)

    def give_up(self, ticket: Ticket, why: str) -> None:
        if self.backlog.take(ticket):
            with self.farm.database.write() as connection:
                end_unstarted(connection, ticket.job_id, Ending(Status.INCOMPLETE, why))
            self.changed.set()

    def end(self) -> None:
        self.over.set()
        for post in self.posts:
            post.wake.set()


def end_unstarted(connection: Connection, job_id: int, ending: Ending) -> None:
    """Ends a queued job. One that was never attempted is `not-run`, not `incomplete`."""
    untouched = ending.status is Status.INCOMPLETE and not attempts.attempts_of(connection, job_id)
    jobs.update_job(connection, job_id, status=Status.NOT_RUN if untouched else ending.status, detail=ending.detail)
    queue.leave_line(connection, job_id)
