"""Reads the facts file that `farm probe` prints."""

from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from orchestrator.ingest.limits import FACTS_BYTES
from orchestrator.ingest.text import decode, parse_json
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts


@cache
def _shape() -> TypeAdapter[Facts]:
    return TypeAdapter(Facts)


def read_facts(path: Path) -> Facts:
    try:
        with path.open("rb") as file:
            return parse_json(decode(file.read(FACTS_BYTES + 1)), _shape(), "facts file")
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None
