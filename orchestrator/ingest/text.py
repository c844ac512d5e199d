"""What every reader shares: the limits of an import, and bytes as text that a database can hold."""

import codecs
import json
import re
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from orchestrator.model.errors import BadInput

MIB = 1024 * 1024

REPORT_BYTES = 256 * MIB
"""Of one report, unpacked."""
UNPACKED_BYTES = 1024 * MIB
"""Of all that one import unpacks or reads."""
FACTS_BYTES = 4 * MIB
MEMBERS = 20_000
PACKING_DEPTH = 4
"""Layers of zip, tar and gzip."""
LOG_LINES = 5_000_000
XML_DEPTH = 64
TRACEBACK_CHARS = 8000
REASON_CHARS = 2000
T = TypeVar("T")

UTF16_MARKS = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


class NotAReport(BadInput):
    """A sound file that doesn't list pytest's tests. Refused alone, passed over beside a report."""


def decode(content: bytes) -> str:
    """Windows PowerShell's `>` writes UTF-16. Tests print any bytes, so bad ones don't spoil a log."""
    return content.decode("utf-16" if content.startswith(UTF16_MARKS) else "utf-8-sig", errors="replace")


def storable(text: str) -> str:
    """NULs and lone surrogates become escapes, so that texts which differ in them stay different."""
    return text if text.isprintable() else _UNSTORABLE.sub(lambda match: ascii(match[0])[1:-1], text)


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
