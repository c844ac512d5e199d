"""Keys that name the same finding, and the same problem, in every run."""

import hashlib
import json
from functools import lru_cache

from orchestrator.model.findings import Rule, Severity

_ABOUT_A_SKIP = frozenset({Rule.NEW_SKIP, Rule.SILENCED_FAILURE, Rule.SWALLOWED_ERROR, Rule.MODE_GAP, Rule.NEVER_RUNS})


@lru_cache(maxsize=1024)
def finding_key(rule: Rule, severity: Severity, suite: str, environment: str, shape: str) -> str:
    """The part before the dash is shared by all findings with that reason, and names their problem."""
    topic = shape or (Rule.NEW_SKIP if rule in _ABOUT_A_SKIP else rule)
    return f"{_digest(suite, topic)[:7]}-{_digest(rule, severity, environment)[:5]}"


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
