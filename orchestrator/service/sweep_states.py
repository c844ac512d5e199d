"""Where each sweep stands, worked out from the clock and the database, so that it holds without a scheduler."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.owner import any_alive
from orchestrator.dispatch.slots import ON_TIME, Due, due_slots, next_slot
from orchestrator.model.errors import BadInput
from orchestrator.model.records import Run
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.documents import Document
from orchestrator.service.firings import at_work, keeper_prefix, schedule_of
from orchestrator.store import runs, sweeps
from orchestrator.store.database import Connection
from orchestrator.store.outbox import Waiting


@dataclass(frozen=True)
class SweepState:
    """Times are in UTC."""

    name: str
    cron: str
    zone: str
    last_slot: datetime | None
    """That of the last firing; for one by hand between slots, its time."""
    last_run: Run | None
    next_slot: datetime | None
    missed: int
    """Slots that never ran, just before the last firing or since."""
    overdue: bool
    """The newest slot is past, and no run has started for it."""
    running: bool
    error: str
    """Why the last firing couldn't start or finish."""
    scheduled: bool
    """A server keeps its time, or its last slot was fired by `farm sweep`, as a system timer does."""
    obstacle: str = ""
    """Why it would run nothing if it fired now. Like `unrunnable`, known only once it has been planned."""
    unrunnable: int | None = None
    """How many of its jobs no host can take now."""


def sweep_states(farm: Farm, now: datetime | None = None) -> list[SweepState]:
    config = farm.config
    with suppress(BadInput):
        config = config.reloaded()
    with farm.database.read() as connection:
        return [_state(farm, connection, sweep, now or datetime.now(UTC)) for sweep in config.settings.sweep]


def sweeps_document(states: Sequence[SweepState], waiting: Sequence[Waiting]) -> Document:
    described = [
        vars(state)
        | {
            "last_slot": _timestamp(state.last_slot),
            "last_run": state.last_run and state.last_run.id,
            "next_slot": _timestamp(state.next_slot),
        }
        for state in states
    ]
    messages = [{"title": one.title, "posted_at": _timestamp(one.posted_at), "error": one.error} for one in waiting]
    return {"format": FORMAT_VERSION, "sweeps": described, "undelivered": messages}


def _timestamp(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None


def _state(farm: Farm, connection: Connection, sweep: Sweep, now: datetime) -> SweepState:
    last, earlier, *_ = *sweeps.last_firings(connection, sweep.name, 2), None, None
    settled = sweeps.settled_until(connection, sweep.name, schedule_of(sweep), now)
    unsettled = due_slots(sweep, settled, now) if settled else Due()
    late = unsettled.missed or (unsettled.fire and now - unsettled.fire > ON_TIME)
    missed_since = sweeps.missed_between(connection, sweep.name, last.fired_at if last else None, now)
    missed_lately = sweeps.missed_between(connection, sweep.name, earlier.fired_at if earlier else None, now)
    by_timer = settled and any(it and it.by_hand and it.slot for it in (last, earlier))
    return SweepState(
        name=sweep.name,
        cron=sweep.cron,
        zone=sweep.timezone,
        last_slot=(last.slot or last.fired_at) if last else None,
        last_run=runs.get_run(connection, last.run_id) if last and last.run_id else None,
        next_slot=next_slot(sweep, now),
        missed=missed_lately + (unsettled.missed.count if unsettled.missed else 0),
        overdue=bool(late or missed_since or (last and last.error and not last.run_id)),
        running=last is not None and at_work(farm, connection, last),
        error=last.error if last else "",
        scheduled=bool(by_timer) or any_alive(farm.config.home, keeper_prefix(sweep)),
    )
