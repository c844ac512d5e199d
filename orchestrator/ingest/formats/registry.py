"""The report formats, each told by its content."""

from collections.abc import Callable
from typing import NamedTuple

from orchestrator.ingest.formats import json_report, junit, plugin
from orchestrator.ingest.formats.verbose_log import reader
from orchestrator.ingest.text import NotAReport
from orchestrator.model.results import Account


class Format(NamedTuple):
    name: str
    recognises: Callable[[str], bool]
    read: Callable[[str], Account]
    exact_ids: bool = True


# Where reports of one run disagree on a reason, the earlier format wins.
FORMATS = (
    Format("journal", plugin.recognises, plugin.read),
    Format("json", json_report.recognises, json_report.read),
    Format("junit", junit.recognises, junit.read, exact_ids=False),
    Format("log", reader.recognises, reader.read),
)


def format_of(text: str) -> Format:
    for candidate in FORMATS:
        if candidate.recognises(text):
            return candidate
    if not text.strip():
        raise NotAReport("the file is empty; fetch or write it again")
    if "\0" in text[:200]:
        raise NotAReport("binary data, or UTF-16 without a byte order mark; give a pytest report saved as UTF-8")
    raise NotAReport(
        "not a pytest JSON report, JUnit XML or a pytest -v log with its first line, 'test session starts'; "
        "write one with pytest --junitxml=FILE"
    )
