"""Lifts a run's conditional skips in scratch jobs, and keeps what came of it."""

from orchestrator.dispatch.context import Farm
from orchestrator.model.challenges import Challenge
from orchestrator.store import challenges


def stale_skips(farm: Farm) -> list[Challenge]:
    """The latest challenge of each suite and environment, in that order. `.stale` lists its skips by file and line."""
    with farm.database.read() as connection:
        latest = challenges.latest_challenges(connection)
    return sorted(latest, key=lambda challenge: (challenge.suite, challenge.environment))
