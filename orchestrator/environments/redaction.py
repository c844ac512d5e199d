"""Makes other programs' complaints fit to be stored: short, on one line, and free of credentials."""

import re

_SECRETS = re.compile(r"(?<=://)[^/\s]+(?=@)|(?<=/t/)[^/\s]+(?=/)")
_MAX_CHARACTERS = 900


def redact(text: str) -> str:
    """Hides the user and password in URLs, and conda's `/t/<token>/`."""
    return _SECRETS.sub("***", text)


def complaint(output: object) -> str:
    text = " ".join(re.sub(r"[│├╰─▶\u00d7]", " ", redact(str(output))).split())
    if len(text) <= _MAX_CHARACTERS:
        return text
    return f"{text[: _MAX_CHARACTERS // 3]} … {text[-2 * _MAX_CHARACTERS // 3 :]}"
