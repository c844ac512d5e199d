"""Decides who fires a sweep. Each decision is one write transaction, so that no two processes make the same."""

import hashlib
from datetime import datetime

from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.owner import forget, is_alive
from orchestrator.dispatch.slots import due_slots
from orchestrator.service.notifying import post
from orchestrator.service.sweep_messages import missed_message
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
