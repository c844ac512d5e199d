"""Makes users' text safe and short enough for a terminal."""

import re

# Control characters drive a terminal, and direction overrides disguise what is printed.
_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def visible(text: str, *, keep_lines: bool = False) -> str:
    text = text.replace("\r\n", "\n")
    if not keep_lines:
        text = re.sub(r"[\n\t]+ *", " ", text)
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: width - 3]}..."


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}s"
