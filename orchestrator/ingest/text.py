"""Turns a file's bytes into text and JSON values, and text into what a database can hold."""

import codecs
import json
import re
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from orchestrator.model.errors import BadInput

T = TypeVar("T")

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def decode(content: bytes) -> str:
    """Windows PowerShell's `>` writes UTF-16. Tests print any bytes, so bad ones don't spoil a log."""
    return content.decode("utf-16" if content.startswith(UTF16_MARKS) else "utf-8-sig", errors="replace")


def storable(text: str) -> str:
    return text if text.isprintable() else _UNSTORABLE.sub("\ufffd", text)


def parse_json(text: str, shape: TypeAdapter[T], kind: str) -> T:
    try:
        return shape.validate_python(json.loads(text))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        key = ".".join(map(str, first["loc"]))[:200] or "the top level"
        raise BadInput(f"not a valid {kind}: {key}: {first['msg']}") from None
    except json.JSONDecodeError as error:
        where = f"line {error.lineno}, column {error.colno}"
        raise BadInput(f"the JSON is cut short or damaged at {where}; fetch or write the file again") from None
    except RecursionError:
        raise BadInput(f"the JSON is nested past the limit of about 1,000 levels, which no {kind} is") from None
    except ValueError:
        raise BadInput(f"not a valid {kind}: it holds a number with thousands of digits") from None
