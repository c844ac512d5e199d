"""Follows a run on standard error, and turns Ctrl-C into an orderly stop."""

import signal
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial

import psutil
from rich.live import Live

from orchestrator.cli.output.jobs import STATUS_STYLES, describe_counts
from orchestrator.cli.output.terminal import console, hinted, say, shortened, styled, table
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.endings import Ending, stopped
from orchestrator.model.environment import short_names
from orchestrator.model.errors import FarmError
from orchestrator.model.job import ACTIVE, Status
from orchestrator.model.records import Job

LOG_LINE_SECONDS = 15
_STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGHUP") if hasattr(signal, name)]


class _Signals:
    """Until jobs are dispatched there is nothing to put in order, so a signal ends the command at once."""

    def __init__(self) -> None:
        self._dispatching = False
        self.received: signal.Signals | None = None

    def handle(self, number: int, _: object) -> None:
        self.received = self.received or signal.Signals(number)
        if not self._dispatching:
            raise KeyboardInterrupt
        if number == signal.SIGINT:
            # A second Ctrl-C doesn't wait for a host that hangs. The next command stores what had finished.
            signal.signal(signal.SIGINT, signal.SIG_DFL)

    def stop(self) -> Ending | None:
        self._dispatching = True
        if self.received is signal.SIGINT:
            return stopped("Interrupted", Status.CANCELLED)
        return stopped(f"Stopped by {self.received.name}") if self.received else None


def tell(message: str) -> None:
    say(hinted(message), stderr=True)


@contextmanager
def watching() -> Iterator[Watcher]:
    signals = _Signals()
    with ExitStack() as stack:
        for number in _STOP_SIGNALS:
            # Under nohup, a closed terminal mustn't stop the run.
            if number in (signal.SIGINT, signal.SIGTERM) or signal.getsignal(number) is not signal.SIG_IGN:
                stack.callback(signal.signal, number, signal.signal(number, signals.handle))
        stack.callback(_end_builds)
        show = _LogLines().show
        if console(stderr=True).is_terminal:
            live = stack.enter_context(Live(console=console(stderr=True), transient=True, auto_refresh=False))
            show = partial(_redraw, live)
        try:
            yield Watcher(show, signals.stop, say=tell)
        except KeyboardInterrupt:
            raise FarmError("stopped before any job had started") from None


def _end_builds() -> None:
    """Attempts have been stopped by now; an installer in the middle of a build has not."""
    for child in psutil.Process().children(recursive=True):
        with suppress(psutil.Error):
            child.kill()


def _state(job: Job, activity: Mapping[int, str]) -> str:
    if job.status is Status.QUEUED:
        return activity.get(job.id, job.detail)
    if job.status is Status.NOT_RUN:
        return job.detail
    if job.status is Status.RUNNING and job.collected is None:
        return job.detail or "collecting"
    done = f"{sum(job.counts.values()):,}/{job.collected:,} " if job.status is Status.RUNNING else ""
    return done + describe_counts(job.counts)


def _redraw(live: Live, jobs: Sequence[Job], activity: Mapping[int, str]) -> None:
    names = short_names([job.environment for job in jobs])
    # Where the screen is too short, those at work come first.
    shown = sorted(jobs, key=lambda job: (job.status is not Status.RUNNING, job.status not in ACTIVE))
    rows = [
        (
            job.suite,
            names[job.environment.name],
            styled(job.status, STATUS_STYLES[job.status]),
            hinted(shortened(_state(job, activity), 70)),
        )
        for job in (jobs if len(jobs) < live.console.height else shown)
    ]
    live.update(table(["suite", "environment", "status", "progress"], rows), refresh=True)


class _LogLines:
    """For a pipe or a CI log: a line when a job's status changes, and now and then while it lasts."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[Status, str, float]] = {}

    def show(self, jobs: Sequence[Job], activity: Mapping[int, str]) -> None:
        names = short_names([job.environment for job in jobs])
        for job in jobs:
            state = _state(job, activity)
            status, said, when = self._last.get(job.id, (Status.QUEUED, "", -LOG_LINE_SECONDS))
            if job.status is not status or (state != said and time.monotonic() - when > LOG_LINE_SECONDS):
                self._last[job.id] = job.status, state, time.monotonic()
                line = f"{job.suite} in {names[job.environment.name]}: {job.status}"
                say(f"{line}, {hinted(state)}" if state else line, stderr=True)
