"""Bound the text that a result carries."""

from __future__ import annotations

MESSAGE_LIMIT = 2_000
TRACEBACK_LIMIT = 16_000


def shorten(text: str, limit: int) -> str:
    """Both ends are kept: a traceback starts at the test and ends at the error."""
    if len(text) <= limit:
        return text
    return f"{text[: limit // 2]}\n[{len(text) - limit} characters left out]\n{text[-(limit // 2) :]}"
