"""Which job a host takes next, and how long a failing host is set aside."""

from collections.abc import Collection, Sequence
from datetime import timedelta

from orchestrator.model.hosts import Share

BUILD_SECONDS = 30
"""About what a host spends on an image that it lacks."""
FAILURES_BEFORE_SETTING_ASIDE = 3
_MINUTES_ASIDE = (5, 15, 60)


def urgency(expected_seconds: float, host: str, holders: Collection[str]) -> float:
    """Long jobs first, so that none is left to run alone at the end. `holders` have the job's image."""
    if not holders:
        return expected_seconds
    return expected_seconds + (BUILD_SECONDS if host in holders else -BUILD_SECONDS)


def is_worth_preparing(share: Share | None, waiting: Sequence[Share | None]) -> bool:
    """`waiting` are the jobs for its device that are ready and can't start yet.

    One that shares may be of the suite that stays on the GPU, so a job of another suite is kept ready beside it.
    """
    if len(waiting) == 1 and (first := waiting[0]):
        return not (share and share.is_kin_of(first))
    return not waiting


def time_aside(failures: int) -> timedelta | None:
    if failures < FAILURES_BEFORE_SETTING_ASIDE:
        return None
    return timedelta(minutes=_MINUTES_ASIDE[min(failures - FAILURES_BEFORE_SETTING_ASIDE, len(_MINUTES_ASIDE) - 1)])
