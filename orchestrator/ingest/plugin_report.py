"""Reads the report of the farm's own pytest plugin, which is a journal without logs."""

import tempfile
from pathlib import Path

from orchestrator.ingest.journal import JournalReader
from orchestrator.model.results import Account


def recognises(text: str) -> bool:
    return text.startswith('{"kind":"journal"')


def read(text: str) -> Account:
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal.jsonl")
        journal.write_text(text, encoding="utf-8", errors="replace")
        return JournalReader(journal).finish().account
