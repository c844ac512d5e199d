"""Something that `farm gc` removed, or would remove."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Pruned:
    kind: Literal["image", "prefix", "source", "record", "package cache"]
    name: str
    size: int | None
    """In bytes; a file with several links counts for its share. Docker sizes a volume only by walking all of them."""
    host: str | None = None
