"""Who fires a sweep, and where each stands. Both come from the database, so they hold across processes."""

import hashlib
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.farm import any_alive, forget, is_alive
from orchestrator.model.errors import BadInput
from orchestrator.model.records import Run
from orchestrator.service.farm import Farm, reread_config
from orchestrator.service.sweeps.cron import ON_TIME, Due, due_slots, next_slot
from orchestrator.service.sweeps.messages import missed_message
from orchestrator.service.sweeps.notifications import post
from orchestrator.store import runs, sweeps
from orchestrator.store.database import Connection
from orchestrator.store.sweeps import Firing


def schedule_of(sweep: Sweep) -> str:
    return f"{sweep.cron} {sweep.timezone}"


def keeper_prefix(sweep: Sweep) -> str:
    """Of the owner's token that a server holds for as long as it keeps this sweep's time."""
    return f"keeps-{hashlib.sha256(f'{sweep.name} {schedule_of(sweep)}'.encode()).hexdigest()[:12]}-"


def at_work(farm: Farm, connection: Connection, firing: Firing) -> bool:
    """True also while somebody has resumed its run by hand."""
    run_owner = runs.get_run(connection, firing.run_id).owner if firing.run_id else None
    return any(is_alive(farm.config.home, owner) for owner in (firing.owner, run_owner) if owner)


def claim(
    farm: Farm, connection: Connection, sweep: Sweep, owner: str, now: datetime, *, by_hand: bool = False
) -> Firing | None:
    """The firing that the caller must now see through: an interrupted one before any new one.

    None while the sweep is running or, unless it is fired `by_hand`, while no slot is due.
    """
    last = next(iter(sweeps.last_firings(connection, sweep.name, 1)), None)
    running = last is not None and at_work(farm, connection, last)
    interrupted = last if last and not last.concluded and not running else None
    slot = _settle_slots(farm, connection, sweep, now, busy=running or interrupted is not None)
    if interrupted:
        if interrupted.owner:
            forget(farm.config.home, interrupted.owner)
        kills = interrupted.kills + bool(interrupted.owner)
        return sweeps.update_firing(connection, interrupted.id, owner=owner, kills=kills)
    if running or not (slot or by_hand):
        return None
    return sweeps.add_firing(connection, sweep.name, slot, now, owner, by_hand=by_hand)


def _settle_slots(farm: Farm, connection: Connection, sweep: Sweep, now: datetime, *, busy: bool) -> datetime | None:
    """Records and announces the missed slots, and takes the one to fire."""
    schedule = schedule_of(sweep)
    sweeps.forget_missed_after(connection, sweep.name, now)
    settled = sweeps.settled_until(connection, sweep.name, schedule, now)
    if settled is None:
        sweeps.settle(connection, sweep.name, schedule, now)
        return None
    due = due_slots(sweep, settled, now, busy=busy)
    if due.missed:
        notify = farm.config.settings.notify
        sweeps.settle(connection, sweep.name, schedule, due.missed.last, missed=due.missed.count)
        post(connection, notify, missed_message(sweep, due.missed, due.fire, notify.dashboard_url))
    if due.fire:
        sweeps.settle(connection, sweep.name, schedule, due.fire)
    return due.fire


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
        config = reread_config(config)
    with farm.database.read() as connection:
        return [_state(farm, connection, sweep, now or datetime.now(UTC)) for sweep in config.settings.sweep]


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
