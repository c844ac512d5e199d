"""The background of `farm serve`: fires sweeps by the clock, delivers their messages and catches up on audits."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime

from orchestrator.audit.rules import RULES_VERSION
from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.farm import as_owner
from orchestrator.dispatch.fleet import Fleet
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.service.farm import Farm, reread_config
from orchestrator.service.findings.refresh import audit_next, has_outdated_audits
from orchestrator.service.sweeps.execution import see_through
from orchestrator.service.sweeps.firings import SweepState, claim, keeper_prefix, sweep_states
from orchestrator.service.sweeps.messages import describe, settings_message
from orchestrator.service.sweeps.notifications import deliver, post, undelivered, unusable_receivers
from orchestrator.store.sweeps import Firing

__all__ = ["SweepState", "scheduler", "sweep_states"]

TICK_SECONDS = 2.0
STOP_SECONDS = 8.0
FIRST_RETRY_SECONDS = 10.0
LONGEST_RETRY_SECONDS = 900.0
AUDITING_SECONDS, RESTING_SECONDS = 0.6, 0.15
"""A writer that waits for the database asks every 0.1 s, and would seldom get its turn without such rests."""
EDITING_SECONDS = 120.0
"""How long farm.toml may be broken before people are told."""

log = logging.getLogger(__name__)


@contextmanager
def scheduler(farm: Farm) -> Iterator[None]:
    """Sweeps that are running when the block ends are stopped, and the next scheduler resumes them."""
    background = _Scheduler(farm)
    background.start()
    try:
        yield
    finally:
        background.stop()


class _Scheduler:
    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._stopping = threading.Event()
        self._threads: list[threading.Thread] = []
        self._complaints: dict[str, str] = {}
        self._broken_since: float | None = None
        self._breakage_posted = False

    def start(self) -> None:
        self._spawn(self._keep_time)
        self._spawn(self._carry_messages)
        self._spawn(self._catch_up_on_audits)

    def stop(self) -> None:
        self._stopping.set()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in self._threads:
            thread.join(max(0, deadline - time.monotonic()))

    def _spawn(self, work: Callable[[], None]) -> None:
        # A thread that waits for a silent host mustn't hold up the exit; its sweep is then resumed as if killed.
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._threads.append(thread)

    def _catch_up_on_audits(self) -> None:
        """After an upgrade that is all of history. Pages leave it to this thread."""
        is_behind = True
        while not self._stopping.is_set():
            pause = TICK_SECONDS
            with self._surviving("Auditing"):
                # A `farm audit --rebuild` that is interrupted leaves the same work behind.
                if is_behind := (is_behind or has_outdated_audits(self._farm)) and self._audit_for_a_while():
                    pause = RESTING_SECONDS
            self._stopping.wait(pause)

    def _audit_for_a_while(self) -> bool:
        """Whether more may be due."""
        rest_at = time.monotonic() + AUDITING_SECONDS
        while audit_next(self._farm, RULES_VERSION):
            if time.monotonic() >= rest_at:
                return True
        return False

    def _keep_time(self) -> None:
        with ExitStack() as tokens:
            kept: list[str] = []
            while not self._stopping.is_set():
                with self._surviving("Reading the settings"):
                    self._reload()
                config = self._farm.config
                with self._surviving("Taking on the sweeps"):
                    if kept != (prefixes := list(map(keeper_prefix, config.settings.sweep))):
                        tokens.close()
                        for prefix in prefixes:
                            tokens.enter_context(as_owner(config.home, prefix))
                        kept = prefixes
                for sweep in config.settings.sweep:
                    with self._surviving(f"Sweep {sweep.name}"):
                        self._tend(sweep)
                self._stopping.wait(TICK_SECONDS)

    def _reload(self) -> None:
        try:
            config = reread_config(self._farm.config)
        except BadInput as error:
            self._post_lasting_breakage(error)
            raise BadInput(f"{error}. The last good settings stay in force") from error
        self._broken_since, self._breakage_posted = None, False
        self._farm = Farm(config, self._farm.database, self._farm.fleet)

    def _post_lasting_breakage(self, error: BadInput) -> None:
        self._broken_since = self._broken_since or time.monotonic()
        if not self._breakage_posted and time.monotonic() - self._broken_since >= EDITING_SECONDS:
            with self._farm.database.write() as connection:
                post(connection, self._farm.config.settings.notify, settings_message(describe(error)))
            self._breakage_posted = True

    def _tend(self, sweep: Sweep) -> None:
        # A fleet of its own, since one remembers its hosts as it first found them.
        farm = Farm(self._farm.config, self._farm.database, Fleet(self._farm.config))
        with ExitStack() as stack:
            owner = stack.enter_context(as_owner(farm.config.home))
            with farm.database.write() as connection:
                firing = None if self._stopping.is_set() else claim(farm, connection, sweep, owner, datetime.now(UTC))
            if firing:
                ownership = stack.pop_all()
                self._threads = [thread for thread in self._threads if thread.is_alive()]
                self._spawn(lambda: self._fire(farm, sweep, firing, ownership))

    def _fire(self, farm: Farm, sweep: Sweep, firing: Firing, ownership: ExitStack) -> None:
        with ownership, self._surviving(f"Sweep {sweep.name} failed"):
            if run := see_through(farm, sweep, firing, Watcher(detach=self._stopping.is_set)):
                log.info("Sweep %s: %s has ended", sweep.name, run.title)

    def _carry_messages(self) -> None:
        for complaint in unusable_receivers(self._farm.config.settings.notify):
            log.warning("%s", complaint)
        tried: object = None
        pause, retry_at = FIRST_RETRY_SECONDS, 0.0
        while not self._stopping.wait(TICK_SECONDS):
            with self._surviving("Notifying"):
                farm = self._farm
                waiting = [message.id for message in undelivered(farm)], farm.config.settings.notify
                if waiting != tried or time.monotonic() >= retry_at:
                    failures = deliver(farm)
                    for failure in failures:
                        log.warning("%s. Trying again in %.0f s", failure, pause)
                    tried, retry_at = waiting, time.monotonic() + pause
                    pause = min(2 * pause, LONGEST_RETRY_SECONDS) if failures else FIRST_RETRY_SECONDS

    @contextmanager
    def _surviving(self, task: str) -> Iterator[None]:
        """Logs an error once, however many ticks in a row meet it."""
        try:
            yield
        except Exception as error:
            if self._complaints.get(task) != describe(error):
                self._complaints[task] = describe(error)
                log.error("%s: %s", task, describe(error), exc_info=not isinstance(error, FarmError | OSError))
        else:
            self._complaints.pop(task, None)
