"""The `[[known_failure]]` tables of a suite file, and what becomes of them in a job."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Annotated

from pydantic import BeforeValidator, Field

from orchestrator.model.conditions import Conditions
from orchestrator.model.skips import Text
from orchestrator.model.value import Value

Patterns = Annotated[
    tuple[Text, ...],
    Field(min_length=1),
    BeforeValidator(lambda patterns: [patterns] if isinstance(patterns, str) else patterns),
]
"""One, or a list of them."""


class KnownFailure(Value):
    tests: Patterns
    why: Text
    message: Text = "*"
    """A pattern of the failure's message, so that another failure of the same test still counts."""
    when: Conditions = Field(default_factory=dict)


@dataclass(frozen=True)
class KnownFailureUse:
    """An entry whose condition holds in a job."""

    why: str
    when: dict[str, str]
    failed: tuple[str, ...]
    """The failing results that it covers."""
    passed: tuple[str, ...]
    """The tests of those of its patterns under which nothing fails any more."""

    @property
    def document(self) -> dict[str, object]:
        return {"why": self.why, "when": self.when, "failed": list(self.failed), "passed": list(self.passed)}


def why_by_test(uses: Iterable[KnownFailureUse]) -> dict[str, str]:
    return {test: use.why for use in uses for test in use.failed}
