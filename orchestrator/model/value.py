"""The base of every validated value."""

from collections.abc import Callable, Sequence
from typing import Any

from pydantic import BaseModel, BeforeValidator, ConfigDict

FORMAT_VERSION = 1
"""Of the JSON that the farm prints and serves. New keys don't raise it."""


class Value(BaseModel):
    """Immutable, and refuses unknown keys so that a typo is an error and not a silent default."""

    model_config = ConfigDict(frozen=True, extra="forbid", populate_by_name=True, defer_build=True)


def respelt(spelling: Callable[[str], str]) -> BeforeValidator:
    """For a choice from a fixed list, which users may write in any letter case."""
    return BeforeValidator(lambda value: spelling(value) if isinstance(value, str) else value)


ANY_CASE = respelt(str.lower)
"""Where the list is in lower case."""


def known_fields(names: Sequence[str], record: Any) -> Any:
    """A named tuple's JSON, by name or by position, without the fields that a later version added."""
    if isinstance(record, list):
        return dict(zip(names, record, strict=False))
    return {name: record[name] for name in names if name in record} if isinstance(record, dict) else record
