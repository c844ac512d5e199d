"""The `[[known_failure]]` tables of a suite file."""

from orchestrator.model.skips import Text
from orchestrator.model.value import Value


class KnownFailure(Value):
    tests: tuple[Text, ...]
    why: Text
