"""Whether the user's pytest arguments can leave tests out."""

import re
from collections.abc import Sequence

_TAKES_A_VALUE = r"-[Wnr]|--(tb|dist|durations|color|numprocesses|pythonwarnings|timeout|reruns|log-level|capture)"
_HARMLESS_ALONE = re.compile(
    rf"-[qvsl]+|--(quiet|verbose|(no-)?showlocals|no-header|full-trace)|({_TAKES_A_VALUE})=?.+"
)


def narrows(arguments: Sequence[str]) -> bool:
    """Any plugin's option might select tests, so only those known not to count as a full run."""
    words = iter(arguments)
    for word in words:
        if re.fullmatch(_TAKES_A_VALUE, word):
            next(words, None)
        elif not _HARMLESS_ALONE.fullmatch(word):
            return True
    return False
