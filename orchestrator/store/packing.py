"""Typed values as compressed JSON, for columns that are only ever read whole."""

import zlib
from functools import cached_property
from typing import Generic, TypeVar

from pydantic import TypeAdapter

Packable = TypeVar("Packable")


class Packing(Generic[Packable]):
    def __init__(self, shape: type[Packable]) -> None:
        self._shape = shape

    @cached_property
    def _adapter(self) -> TypeAdapter[Packable]:
        return TypeAdapter(self._shape)

    def pack(self, value: Packable) -> bytes:
        return zlib.compress(self._adapter.dump_json(value))

    def unpack(self, packed: bytes) -> Packable:
        return self._adapter.validate_json(zlib.decompress(packed))
