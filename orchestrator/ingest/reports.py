"""Reads what `farm import` is given: a report, or an archive or folder of them."""

import gzip
from dataclasses import dataclass
from pathlib import Path

from orchestrator.ingest import json_report
from orchestrator.ingest.text import decode
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts
from orchestrator.model.results import Account


@dataclass(frozen=True)
class RawReport:
    name: str
    content: bytes
    """Unpacked, and otherwise as it was given."""


@dataclass(frozen=True)
class Imported:
    account: Account
    reports: list[RawReport]
    facts: Facts | None


def read_reports(path: Path) -> Imported:
    try:
        content = path.read_bytes()
        if content.startswith(b"\x1f\x8b"):
            content = gzip.decompress(content)
        return Imported(json_report.read(decode(content)), [RawReport(path.name.removesuffix(".gz"), content)], None)
    except (BadInput, OSError, EOFError) as error:
        raise BadInput(f"{path}: {error}") from None
