"""The base of every validated value."""

from pydantic import BaseModel, ConfigDict

FORMAT_VERSION = 1
"""Of the JSON that the farm prints and serves. New keys don't raise it."""


class Value(BaseModel):
    """Immutable, and refuses unknown keys so that a typo is an error and not a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, defer_build=True)
