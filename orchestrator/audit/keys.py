"""Keys that name the same finding, and the same problem, in every run."""

import hashlib
import json
from dataclasses import replace
from functools import lru_cache
from itertools import product

from orchestrator.model.baselines import Acceptance, Pasts
from orchestrator.model.findings import Rule, Severity

_ABOUT_A_SKIP = frozenset({Rule.NEW_SKIP, Rule.SILENCED_FAILURE, Rule.SWALLOWED_ERROR, Rule.MODE_GAP, Rule.NEVER_RUNS})


@lru_cache(maxsize=1024)
def finding_key(rule: Rule, severity: Severity, suite: str, environment: str, shape: str) -> str:
    """The part before the dash is shared by all findings with that reason, and names their problem."""
    topic = shape or (Rule.NEW_SKIP if rule in _ABOUT_A_SKIP else rule)
    return f"{_digest(suite, topic)[:7]}-{_ending(rule, severity, environment)}"


class Rekeying:
    """Turns the keys of one environment into those that the same findings have in another."""

    def __init__(self, old: str, new: str) -> None:
        kinds = product(Rule, Severity) if old != new else ()
        self._endings = {_ending(*kind, old): _ending(*kind, new) for kind in kinds}

    def key(self, key: str) -> str:
        problem, _, ending = key.partition("-")
        return f"{problem}-{self._endings.get(ending, ending)}"

    def acceptance(self, acceptance: Acceptance) -> Acceptance:
        return replace(acceptance, key=self.key(acceptance.key))

    def pasts(self, pasts: Pasts) -> Pasts:
        if not self._endings:
            return pasts
        return {
            test: past._replace(flagged=tuple(it._replace(key=self.key(it.key)) for it in past.flagged))
            for test, past in pasts.items()
        }


@lru_cache(maxsize=4096)
def _ending(rule: Rule, severity: Severity, environment: str) -> str:
    return _digest(rule, severity, environment)[:5]


def _digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()
