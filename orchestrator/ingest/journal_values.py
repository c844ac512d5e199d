"""Turn the values in a journal's records into ones that are safe to store. A wrong type raises TypeError."""

import math
import re
from typing import Any

from orchestrator.model.results import Cause, Outcome, Result

Record = dict[str, Any]

_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def clean(text: str) -> str:
    """NULs and lone surrogates become escapes, so that texts which differ in them stay different."""
    return _UNSTORABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def clean_all(value: Any) -> Any:
    if isinstance(value, dict):
        return {clean(key): clean_all(item) for key, item in value.items()}
    if isinstance(value, list):
        return [clean_all(item) for item in value]
    return clean(value) if isinstance(value, str) else value


def texts(values: object) -> list[str]:
    if not isinstance(values, list):
        raise TypeError("not a list")
    return [clean(value) for value in values]


def read_result(record: Record) -> Result:
    cause, duration = record.get("cause"), float(record.get("duration", 0))
    return Result(
        id=clean(record["id"]),
        outcome=Outcome(record["outcome"]),
        reason=_optional(record.get("reason")),
        cause=Cause(clean(cause[0]), clean(cause[1]), _optional(cause[2])) if cause else None,
        duration=duration if math.isfinite(duration) else 0.0,
        location=_optional(record.get("location")),
        traceback=_optional(record.get("traceback")),
        collector=bool(record.get("collector")),
    )


def _optional(text: str | None) -> str | None:
    return None if text is None else clean(text)
