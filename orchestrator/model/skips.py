"""What a suite declares about its own skips: the `[skips]` table of a suite file."""

from typing import Annotated, Self

from pydantic import StringConstraints, model_validator

from orchestrator.model.value import Value

Text = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


class Meaning(Value):
    """Ties a reason of the suite's own to a fact, or declares it inapplicable for good."""

    reason: Text
    """A pattern of the whole reason."""
    needs: Text | None = None
    """What the tests need, as it would follow "requires" in a reason: `CUDA_HOME or CUDA_PATH`."""
    inapplicable: Text | None = None
    """Why the tests aren't meant to run wherever this reason appears."""

    @model_validator(mode="after")
    def _means_one_thing(self) -> Self:
        if (self.needs is None) == (self.inapplicable is None):
            raise ValueError(f"give the reason {self.reason!r} exactly one of `needs` and `inapplicable`")
        return self


class Skips(Value):
    never_lift: tuple[str, ...] = ()
    """Patterns of test ids."""
    expected_causes: tuple[str, ...] = ()
    """Patterns of `Type` or `Type: message` that the suite may handle on the way to a skip."""
    meaning: tuple[Meaning, ...] = ()
    """The first whose pattern matches a reason applies."""
