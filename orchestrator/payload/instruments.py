"""What an instrument may call. An instrument is a pytest plugin in this package that `Order.instruments` names."""

from __future__ import annotations

from typing import Any

from .events import own_events
from .naming import id_of, suite_files
from .plan import own_plan

__all__ = ["id_of", "note", "settings", "suite_files"]


def settings(name: str) -> Any:
    return own_plan().instruments[name]


def note(name: str, value: Any) -> None:
    """Append a JSON value to `Journal.notes[name]`. Each worker collects, so notes from collection repeat."""
    own_events().emit("note", name=name, value=value)
