"""Something that `farm gc` removed, or would remove."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Pruned:
    kind: Literal["image", "prefix", "source", "record", "package cache"]
    name: str
    size: int
    """In bytes. A file with several links counts for its share."""
    host: str | None = None
