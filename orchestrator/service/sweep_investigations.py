"""What a sweep investigates after its jobs. Nothing that goes wrong here spoils its run."""

import logging

from orchestrator.config.sweeps import Sweep
from orchestrator.dispatch.context import Farm
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.model.challenges import Challenge
from orchestrator.model.errors import FarmError
from orchestrator.model.records import Run
from orchestrator.service.browsing import find_jobs
from orchestrator.service.challenging import Selection, challenge_jobs, stale_skips
from orchestrator.service.explaining import explain_new_skips
from orchestrator.service.scratch import was_stopped

MOST_NAMED = 3

log = logging.getLogger(__name__)


def investigate(farm: Farm, sweep: Sweep, run: Run, watcher: Watcher) -> list[str]:
    """Lines for the sweep's message. Any line makes it send one, so only news gets a line.

    It runs again if the farm is stopped in the middle of it.
    """
    for line in explain_new_skips(farm, run, watcher):
        log.warning("%s: %s", run.title, line)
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
