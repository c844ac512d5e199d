"""Sees one firing of a sweep through: its plan, its jobs, the investigations and its message."""

import itertools
import logging
from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Unpack

from orchestrator.config.choices import Choices
from orchestrator.config.files import suggest
from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.farm import as_owner
from orchestrator.model.errors import BadInput, FarmError, NotFound
from orchestrator.model.findings import State
from orchestrator.model.investigations import Challenge
from orchestrator.model.names import checked_label
from orchestrator.model.records import MAIN, Run, RunKind
from orchestrator.plan.matrix import Plan, PlannedJob, coinciding
from orchestrator.service.farm import Farm, recover
from orchestrator.service.findings.audits import read_waivers
from orchestrator.service.investigations.bisect import bisect_within
from orchestrator.service.investigations.challenge import Selection, challenge_jobs, stale_skips
from orchestrator.service.investigations.scratch import was_stopped
from orchestrator.service.lifecycle import resume_run, run_plan
from orchestrator.service.lookup import find_jobs
from orchestrator.service.runs.planning import Request, plan_request
from orchestrator.service.sweeps.cron import local_time
from orchestrator.service.sweeps.firings import SweepState, claim
from orchestrator.service.sweeps.messages import describe
from orchestrator.service.sweeps.news import announce
from orchestrator.store import runs, sweeps
from orchestrator.store.sweeps import Firing, FiringChanges

MOST_NAMED = 3

log = logging.getLogger(__name__)
MAX_KILLS = 3
"""A sweep that brings its machine down mustn't do so for ever."""


def _bisect(farm: Farm, sweep: Sweep, run: Run, watcher: Watcher) -> list[str]:
    """Lines for the sweep's message, which has the culprits of its new problems anyway. Never raises."""
    if not sweep.bisect_minutes or was_stopped(farm, run, watcher):
        return []
    try:
        found = bisect_within(farm, run, sweep.bisect_minutes, watcher)
    except Exception as error:
        return [f"Its findings weren't bisected: {describe(error)}"]
    return [
        f"The culprit of {finding.key}, {finding.suite}: {' with '.join(it.title for it in result.culprits)}"
        for finding, result in found
        if result.culprits and finding.state is not State.NEW
    ]


def _challenge(farm: Farm, sweep: Sweep, run: Run, watcher: Watcher) -> list[str]:
    """Lines for the sweep's message. Any line makes it send one, so only news gets a line.

    It runs again if the farm is stopped in the middle of it.
    """
    ended = [job for job in find_jobs(farm, run) if job.counts]
    if not sweep.challenge or not ended or was_stopped(farm, run, watcher):
        return []
    known = {(each.suite, each.environment, test) for each in stale_skips(farm) for test in _passing(each)}
    try:
        found = challenge_jobs(farm, run, ended, Selection(), watcher)
    except FarmError as error:
        return [f"Its skips weren't challenged: {error}"]
    lines = [f"The challenge of {_name(each)} is incomplete: {each.problem}" for each in found if each.problem]
    news = (each for each in found if any((each.suite, each.environment, test) not in known for test in _passing(each)))
    return [*lines, *map(_stale_line, news)]


def _passing(challenge: Challenge) -> set[str]:
    return {test for skip in challenge.stale for test in skip.tests}


def _name(challenge: Challenge) -> str:
    return f"{challenge.suite} in {challenge.environment}"


def _stale_line(challenge: Challenge) -> str:
    places = [f"{skip.file}:{skip.line}" for skip in challenge.stale]
    more = f" and {len(places) - MOST_NAMED:,} more" if len(places) > MOST_NAMED else ""
    return f"Stale skips of {_name(challenge)}: {', '.join(places[:MOST_NAMED])}{more}"


def find_sweep(farm: Farm, name: str) -> Sweep:
    known = {sweep.name: sweep for sweep in farm.config.settings.sweep}
    if name not in known:
        hint = suggest(name, known) if known else "add a [[sweep]] table to farm.toml, or name the file with --config"
        raise NotFound(f"no sweep {name!r:.80}; {hint}")
    return known[name]


def fire_by_hand(farm: Farm, sweep: Sweep, label: str | None, watcher: Watcher) -> Run:
    run = fire_now(farm, sweep, label, watcher)
    assert run, "only a server detaches"
    return run


def fire_now(farm: Farm, sweep: Sweep, label: str | None, watcher: Watcher) -> Run | None:
    """Stands for a slot that is due, so a system timer can take the scheduler's place. None as for `see_through`."""
    with farm.database.read() as connection:
        runs.require_free_label(connection, checked_label(label))
    with as_owner(farm.config.home) as owner:
        firing = _claim_by_hand(farm, sweep, owner)
        if firing.run_id is not None:
            # An interrupted one. The caller asked for a new run, but the old one's readers must still hear of it.
            _require_ended(farm, sweep, firing)
            announce(farm, sweep, firing)
            firing = _claim_by_hand(farm, sweep, owner)
        return see_through(farm, sweep, firing, watcher, label)


def see_through(farm: Farm, sweep: Sweep, firing: Firing, watcher: Watcher, label: str | None = None) -> Run | None:
    """None where the watcher detached, which leaves the firing to the next scheduler. An error is announced too."""
    try:
        run = _resume(farm, firing, watcher) if firing.run_id else _start(farm, sweep, firing, watcher, label)
        steps = (_bisect, _challenge)
        remarks = [line for step in steps if not watcher.detach() for line in step(farm, sweep, run, watcher)]
    except KeyboardInterrupt:
        # Concluded, or a server would take it for killed and run what somebody has just stopped.
        announce(farm, sweep, _record(farm, firing, error="It was stopped by a signal"))
        raise
    except Exception as error:
        announce(farm, sweep, _record(farm, firing, error=describe(error)))
        raise
    if watcher.detach():
        _record(farm, firing, owner=None)
        return None
    announce(farm, sweep, _record(farm, firing, run_id=run.id), remarks)
    return run


def plan_sweep(farm: Farm, sweep: Sweep) -> Plan:
    with farm.fleet.one_look():
        plans = [_plan_row(farm, sweep, number, row) for number, row in enumerate(sweep.rows(), 1)]
    jobs: dict[tuple[str, str], tuple[int, PlannedJob]] = {}
    notes = [note for plan in plans for note in plan.left_out]
    for number, job in ((number, job) for number, plan in enumerate(plans, 1) for job in plan.jobs):
        suite, environment = job.spec.suite.name, job.spec.environment.name
        first, kept = jobs.setdefault((suite, environment), (number, job))
        # How the driver was asked for doesn't matter once both rows have the same.
        if kept.spec.model_copy(update={"driver": job.spec.driver}) != job.spec:
            raise BadInput(
                f"sweep {sweep.name}: two rows run {suite} in {environment} with different choices, rows {first} and"
                f" {number}; tell them apart with a variant, variable or pin, or move one to a sweep on another branch"
            )
        notes += coinciding(kept.spec, job.spec)
    pools = [pool for plan in plans for pool in plan.pools]
    return Plan([job for _, job in jobs.values()], list(dict.fromkeys(notes)), pools)


def foresee(farm: Farm, states: Sequence[SweepState]) -> list[SweepState]:
    """Adds what each sweep would meet if it fired now. That takes a look at the hosts, so pages don't do it."""
    with farm.fleet.one_look():
        return [_foreseen(farm, state) for state in states]


def _foreseen(farm: Farm, state: SweepState) -> SweepState:
    try:
        planned = plan_sweep(farm, find_sweep(farm, state.name)).jobs
        read_waivers(farm)
    except FarmError as error:
        return replace(state, obstacle=describe(error))
    stuck = [job for job in planned if not job.runnable]
    obstacle = f"None of its jobs can run. {stuck[0].detail}" if stuck and len(stuck) == len(planned) else ""
    return replace(state, obstacle=obstacle, unrunnable=len(stuck))


def _plan_row(farm: Farm, sweep: Sweep, number: int, row: Choices) -> Plan:
    try:
        return plan_request(farm, Request(row, farm.config.folder))
    except BadInput as error:
        if not sweep.row:
            raise
        raise BadInput(f"sweep {sweep.name}, row {number}: {error}") from error


def _claim_by_hand(farm: Farm, sweep: Sweep, owner: str) -> Firing:
    with farm.database.write() as connection:
        firing = claim(farm, connection, sweep, owner, datetime.now(UTC), by_hand=True)
    if firing is None:
        raise FarmError(f"sweep {sweep.name} is still running; wait for it, or stop its run with `farm cancel`")
    return firing


def _require_ended(farm: Farm, sweep: Sweep, firing: Firing) -> None:
    run = _run_of(farm, firing)
    if run.owner:
        _record(farm, firing, owner=None)
        raise FarmError(f"sweep {sweep.name} still has jobs on the cluster; `farm resume {run.id}` collects them")


def _start(farm: Farm, sweep: Sweep, firing: Firing, watcher: Watcher, label: str | None) -> Run:
    if firing.kills > MAX_KILLS:
        raise FarmError(f"the farm's process was killed {firing.kills} times while it planned the sweep")

    def stored(run: Run) -> None:
        _record(farm, firing, run_id=run.id)
        log.info("Sweep %s: started %s", sweep.name, run.title)
        watcher.stored(run)

    plan, label = plan_sweep(farm, sweep), label or _free_label(farm, sweep, firing)
    return run_plan(farm, plan, RunKind.SWEEP, label, sweep.branch or MAIN, replace(watcher, stored=stored))


def _resume(farm: Farm, firing: Firing, watcher: Watcher) -> Run:
    recover(farm)
    run = _run_of(farm, firing)
    if firing.kills <= MAX_KILLS and not run.cancel_requested:
        log.info("Sweep %s: resuming %s", firing.sweep, run.title)
        resume_run(farm, run, watcher)
    return run


def _free_label(farm: Farm, sweep: Sweep, firing: Firing) -> str:
    stem = f"{sweep.name}-{local_time(sweep, firing.slot or firing.fired_at):%Y-%m-%d-%H%M}"
    labels = itertools.chain([stem], (f"{stem}-{number}" for number in itertools.count(2)))
    with farm.database.read() as connection:
        return next(label for label in labels if not runs.run_labelled(connection, label))


def _run_of(farm: Farm, firing: Firing) -> Run:
    assert firing.run_id
    with farm.database.read() as connection:
        return runs.get_run(connection, firing.run_id)


def _record(farm: Farm, firing: Firing, **changes: Unpack[FiringChanges]) -> Firing:
    with farm.database.write() as connection:
        return sweeps.update_firing(connection, firing.id, **changes)
