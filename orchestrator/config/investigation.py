"""The `[investigate]` table of farm.toml."""

from typing import Annotated

from pydantic import Field

from orchestrator.model.suite import Seconds
from orchestrator.model.value import Value


class Investigate(Value):
    explain_seconds: Annotated[float, Field(ge=0, strict=True, allow_inf_nan=False)] = 180
    """What a run may spend on explaining its new skips. 0 switches that off."""
    challenge_timeout: Seconds = 30
    """For one test whose skip is lifted."""
