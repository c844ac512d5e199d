"""Reads the report of `pytest --farm-report`, which is a journal."""

import tempfile
from dataclasses import replace
from pathlib import Path

from orchestrator.ingest.journal import JournalReader
from orchestrator.model.results import Account


def recognises(text: str) -> bool:
    return text.startswith('{"kind":"journal"')


def read(text: str) -> Account:
    with tempfile.TemporaryDirectory() as folder:
        journal = Path(folder, "journal.jsonl")
        journal.write_text(text, encoding="utf-8", errors="replace")
        found = JournalReader(journal).finish()
    return replace(found.account, facts=found.facts or None)
