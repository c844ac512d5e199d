"""Roles, and the named tokens that carry them."""

from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum


class Role(StrEnum):
    """None includes another, so that a CI's token can upload results and read no log."""

    LOGS = "logs"
    """Read logs, raw reports and tracebacks."""
    TRIAGE = "triage"
    """Upload results, and settle findings."""
    RUN = "run"
    """Start and cancel jobs, which is to run code as the server's user."""


@dataclass(frozen=True)
class Token:
    id: int
    name: str
    roles: frozenset[Role]
    created_at: datetime
