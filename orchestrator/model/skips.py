"""What a suite declares about its own skips: the `[skips]` table of a suite file."""

from orchestrator.model.value import Value


class Meaning(Value):
    """Ties a reason of the suite's own to a fact, or declares it inapplicable for good."""

    reason: str
    needs: str | None = None
    inapplicable: str | None = None


class Skips(Value):
    never_lift: tuple[str, ...] = ()
    """Patterns of test ids."""
    expected_causes: tuple[str, ...] = ()
    """Patterns of `Type` or `Type: message` that the suite may handle on the way to a skip."""
    meaning: tuple[Meaning, ...] = ()
