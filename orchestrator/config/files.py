"""Reads a user's TOML file into a value, or says in one line what is wrong with it."""

import difflib
import os
import re
import tomllib
import typing
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from orchestrator.model.errors import BadInput

Model = TypeVar("Model", bound=BaseModel)

MAX_FILE_BYTES = 4 * 1024 * 1024

_EXPECTED = {
    "tuple_type": 'should be a list, such as ["a", "b"]',
    "string_type": "should be text in quotes",
    "int_type": "should be a whole number without quotes",
    "float_type": "should be a number without quotes",
    "bool_parsing": "should be true or false",
    "path_type": "should be a path in quotes",
    "model_type": "should be a table",
    "dict_type": "should be a table",
}


def path_from(folder: Path, given: str | Path) -> Path:
    """As in a shell, a `~` that names no user stays as it is."""
    return folder / os.path.expanduser(given)


def load_toml(path: Path, model: type[Model]) -> Model:
    return validate(read_toml(path), model, str(path))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
        if len(content) > MAX_FILE_BYTES:
            raise BadInput(f"{path}: larger than the limit of {MAX_FILE_BYTES // 2**20} MiB for a TOML file")
        return tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise BadInput(f"{path}: not UTF-8 text; save it as UTF-8") from error
    except (ValueError, RecursionError) as error:
        hint = "; write paths with / or in single quotes" if re.search(r"hex value|Unescaped '\\'", str(error)) else ""
        raise BadInput(f"{path}: not valid TOML: {error}{hint}") from error


def validate(table: object, model: type[Model], origin: str, within: str = "") -> Model:
    """`within` is the key under which the file holds the table."""
    try:
        return model.model_validate(table)
    except ValidationError as error:
        # A misspelt key also makes the right one go missing; the misspelling is the cause.
        first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
        raise BadInput(f"{origin}: {_describe(first, model, within)}") from error


def validate_options(options: dict[str, Any], model: type[Model]) -> Model:
    """For command-line options, which a message names by their flags."""
    try:
        return model.model_validate(options)
    except ValidationError as error:
        first = error.errors()[0]
        first["loc"] = tuple(f"--{key}".replace("_", "-") for key in first["loc"][:1])
        raise BadInput(_describe(first, model)) from error


def suggest(word: str, known: Iterable[str]) -> str:
    choices = sorted(known)
    close = difflib.get_close_matches(word, choices, n=1)
    return f"did you mean {close[0]}?" if close else f"choose from {', '.join(choices)}"


def _describe(problem: ErrorDetails, model: type[BaseModel], within: str = "") -> str:
    place = tuple(part for part in problem["loc"] if part != "[key]")
    key = (within + "".join(f"[{part + 1}]" if isinstance(part, int) else f".{part}" for part in place)).lstrip(".")
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key}; {_hint_for_key(place, model, within)}"
    if problem["type"] == "tuple_type" and isinstance(problem["input"], dict):
        return f"{key}: should be a list; to give it as tables, write each heading in double brackets"
    if problem["type"] == "missing":
        return f"{key} is required"
    if problem["type"] == "value_error":
        return ": ".join(filter(None, [key, str(problem["ctx"]["error"])]))
    expected = _EXPECTED.get(problem["type"], problem["msg"].removeprefix("Input "))
    return f"{key}: {expected}, not {problem['input']!r:.80}"


def _hint_for_key(place: tuple[int | str, ...], model: type[BaseModel], within: str) -> str:
    """A key that is right but stands under the wrong heading is as common as a misspelt one."""
    key = str(place[-1])
    if key in _keys_at(model, ()):
        if within:
            return f"it belongs in the table {within}"
        return "it belongs to no table; move it above the first heading, or give it a heading of its own"
    homes = [name for name, field in model.model_fields.items() if any(models_in(field.annotation))]
    if home := next((name for name in homes if key in _keys_at(model, (name,))), None):
        return "it belongs in the table " + f"{within}.{home}".lstrip(".")
    return suggest(key, _keys_at(model, place[:-1]))


def _keys_at(model: type[BaseModel], place: tuple[int | str, ...]) -> list[str]:
    for part in place:
        for name, field in model.model_fields.items():
            if part in (name, field.alias):
                model = next(models_in(field.annotation), model)
    return [field.alias or name for name, field in model.model_fields.items()]


def models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if typing.get_origin(annotation) is None and isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from models_in(argument)
