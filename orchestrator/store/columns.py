"""What the tables are made of: kinds of column, and how values are stored in them and sought."""

import json
import zlib
from collections.abc import Iterable
from datetime import UTC, datetime
from functools import cached_property
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter
from sqlalchemy import JSON, Column, ColumnElement, Dialect, Float, ForeignKey, Integer, TypeDecorator, func, select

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


class Moment(TypeDecorator[datetime]):
    """An aware time, stored as seconds since the epoch."""

    impl = Float
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> float | None:
        return None if value is None else value.timestamp()

    def process_result_value(self, value: float | None, dialect: Dialect) -> datetime | None:
        return None if value is None else datetime.fromtimestamp(value, UTC)


class Shaped(TypeDecorator[Any]):
    """A typed value, stored as JSON."""

    impl = JSON
    cache_ok = True

    def __init__(self, shape: Any) -> None:
        super().__init__(none_as_null=True)
        self.shape = shape

    @cached_property
    def _adapter(self) -> TypeAdapter[Any]:
        return TypeAdapter(self.shape)

    def process_bind_param(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.dump_python(value, mode="json")

    def process_result_value(self, value: Any, dialect: Dialect) -> Any:
        return None if value is None else self._adapter.validate_python(value)


def part_of(name: str, parent: str, **options: Any) -> Column[int]:
    return Column(name, Integer, ForeignKey(f"{parent}.id", ondelete="CASCADE"), nullable=False, **options)


def among(column: ColumnElement[Any], values: Iterable[int | str]) -> ColumnElement[bool]:
    """Takes one parameter, since SQLite limits their number."""
    return column.in_(select(func.json_each(json.dumps(list(values))).table_valued("value").c.value))
