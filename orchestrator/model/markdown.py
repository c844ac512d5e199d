"""Keeps users' text as text in Markdown. It must already be one printable line."""

import re

_RISKY = re.compile(r"[\\`*\[\]<>&~|#@$]|://|www\.|:\w+:|(?<![^\W_])_|_(?![^\W_])")


def code(text: str) -> str:
    """Inside a code span nothing is markup, a link or a mention. Its fence must be longer than any within."""
    fence = _fence(text, 1)
    return f"{fence} {text} {fence}" if "`" in text else f"`{text}`"


def prose(text: str) -> str:
    """Words that could be read as markup, a link or a mention go in code spans."""
    return " ".join(code(word) if _RISKY.search(word) else word for word in text.split(" "))


def shell_block(command: str) -> str:
    return f"{_fence(command, 3)}sh\n{command}\n{_fence(command, 3)}"


def link(text: str, url: str | None) -> str:
    """`text` is Markdown, and `url` has passed `as_link`."""
    return f"[{text}](<{url}>)" if url else text


def _fence(text: str, least: int) -> str:
    return "`" * max([least, *(len(run) + 1 for run in re.findall("`+", text))])
