"""Keep the values of a suite's `pass_env` out of the journal, wherever a test prints them whole."""

from __future__ import annotations

import json
import os
from collections.abc import Iterable
from typing import Any

MASK = "***"
_SHORTEST = 8
"""Shorter values are switches such as `1` or `true`, and masking those would garble everything."""
_NAMES_AND_FACTS = frozenset({"id", "ids", "outcome", "name", "facts", "data"})
"""Tests are found again by their ids, and claims are checked against the facts."""


class Secrets:
    def __init__(self, variables: Iterable[str]) -> None:
        values = (os.environ.get(name, "").strip() for name in variables)
        spellings = {text for value in values if len(value) >= _SHORTEST for text in (value, repr(value)[1:-1])}
        self._texts = sorted(spellings, key=len, reverse=True)

    def masked(self, value: Any) -> Any:
        if isinstance(value, dict):
            return self.masked_fields(value)
        if isinstance(value, list):
            return [self.masked(item) for item in value]
        for text in self._texts if isinstance(value, str) else ():
            value = value.replace(text, MASK)
        return value

    def masked_fields(self, fields: dict[str, Any]) -> dict[str, Any]:
        if not self._texts:
            return fields
        return {name: value if name in _NAMES_AND_FACTS else self.masked(value) for name, value in fields.items()}

    def masked_report(self, raw: bytes) -> bytes:
        for text in self._texts:
            raw = raw.replace(json.dumps(text)[1:-1].encode(), MASK.encode())
        return raw
