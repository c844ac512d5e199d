"""Reads reasons, places and exceptions out of the text that pytest prints for a skip or a failure."""

import ast
import re
import warnings

from orchestrator.ingest.text import REASON_CHARS, TRACEBACK_CHARS, storable
from orchestrator.model.results import Cause, Outcome, Result
from pytest_cuda_farm.nodeids import file_of

CRASH_REASON = "the worker crashed while running this test"

_WORKER_LINE = re.compile(r"\[gw\d+\] \S+ -- Python [^\n]*\n?")
_STRING = r"""(?:'(?:[^'\\\n]|\\.)*+'|"(?:[^"\\\n]|\\.)*+")"""
_SKIP_TUPLE = re.compile(rf"\(({_STRING}), (\d{{1,9}}|None), ({_STRING})\)")
_SKIP_PREFIX = re.compile(r"(?:Skipped|unittest\.case\.SkipTest)(?:: |:?$)")
_EXCEPTION = re.compile(r"(?:[\w<>]++\.)*+([A-Za-z_]\w*+)(?:: ?|$)", re.MULTILINE)
_PLACE = re.compile(r"^(\S[^\n]{0,1000}?\.pyx?):(\d{1,9}):(?: |$)", re.MULTILINE)
_MARKED_LINES = re.compile(r"(?:^E(?: [^\n]*)?(?:\n|\Z))++", re.MULTILINE)
_WORKER_CRASH = re.compile(r"worker '?gw\d+'? crashed while running")
_TIMEOUT = re.compile(r"Failed: Timeout (?:>|\(>)[\d.]+s")
_XFAIL_CALL = re.compile(r"(?:_pytest\.outcomes\.)?XFailed(?:: |:?$)")
_INSTALLED = re.compile(r"/(?:site|dist)-packages/")


def without_worker_line(text: str) -> str:
    found = _WORKER_LINE.match(text)
    return text[found.end() :] if found else text


def place(file: str, line: int | str | None, root: str) -> str:
    """Relative to the root or to site-packages, so that it is the same on every machine."""
    file, root = file.replace("\\", "/"), root.replace("\\", "/").rstrip("/")
    file = _INSTALLED.split(file)[-1]
    if root:
        file = file.removeprefix(root + "/")
    return storable(file if line is None else f"{file}:{line}")[:REASON_CHARS]


def root_of(text: str, test: str) -> str:
    """The folder that the id is relative to, where the text gives the test's file in full."""
    file = "/" + file_of(test)
    before, found, _ = text.replace("\\\\", "/").replace("\\", "/").partition(file)
    return before.rpartition("\n")[2].removeprefix("('") if found else ""


def reason_text(text: str) -> str | None:
    return storable(text.strip()[:REASON_CHARS]) or None


def skip_reason(text: str) -> str | None:
    prefix = _SKIP_PREFIX.match(text)
    return reason_text(text[prefix.end() :] if prefix else text)


def xfail_reason(text: str) -> str | None:
    """Older pytest puts `reason: ` before that of a call to `pytest.xfail`."""
    return reason_text(text.removeprefix("reason: "))


def skipped(test: str, longrepr: str, root: str) -> Result:
    found = _SKIP_TUPLE.fullmatch(longrepr.strip())
    if not found:
        return Result(test, Outcome.SKIPPED, skip_reason(longrepr))
    file, line, reason = found.groups()
    location = place(_unquoted(file), None if line == "None" else line, root)
    return Result(test, Outcome.SKIPPED, skip_reason(_unquoted(reason)), location=location)


def _unquoted(literal: str) -> str:
    if "\\" not in literal:
        return literal[1:-1]
    try:
        with warnings.catch_warnings(action="ignore"):
            return str(ast.literal_eval(literal))
    except (SyntaxError, ValueError):
        return literal[1:-1]


def failure(test: str, outcome: Outcome, message: str | None, longrepr: str, location: str | None) -> Result:
    """`message` is pytest's own line on the exception, where the report has one."""
    message = message or last_exception(longrepr) or longrepr
    if _WORKER_CRASH.match(message):
        return Result(test, Outcome.CRASHED, CRASH_REASON)
    if _TIMEOUT.match(message):
        outcome = Outcome.TIMEOUT
    cause = _cause(message, location)
    return Result(test, outcome, reason_text(message), cause, location=location, traceback=_bounded(longrepr))


def xfailure(test: str, reason: str | None, message: str | None, longrepr: str, location: str | None) -> Result:
    message = message or last_exception(longrepr) or ""
    if call := _XFAIL_CALL.match(message):
        return Result(test, Outcome.XFAILED, reason or reason_text(message[call.end() :]), location=location)
    cause = _cause(message, location)
    return Result(test, Outcome.XFAILED, reason, cause, location=location, traceback=_bounded(longrepr))


def last_exception(longrepr: str) -> str | None:
    """The last block of lines that pytest marked with `E`."""
    blocks: list[str] = _MARKED_LINES.findall(longrepr)
    if not blocks:
        return None
    lines = [line[1:] for line in blocks[-1].splitlines()]
    if lines[0].lstrip().startswith('File "'):  # A SyntaxError shows its source first.
        return lines[-1].strip()
    indent = " " * (len(lines[0]) - len(lines[0].lstrip()))
    return "\n".join(line.removeprefix(indent) for line in lines)


def last_place(longrepr: str, root: str) -> str | None:
    places = _PLACE.findall(longrepr)
    return place(places[-1][0], places[-1][1], root) if places else None


def _cause(message: str, location: str | None) -> Cause | None:
    message = reason_text(message) or ""
    if message.startswith("assert "):
        return Cause("AssertionError", message, location)
    found = _EXCEPTION.match(message)
    return Cause(found[1], message[found.end() :].strip(), location) if found else None


def _bounded(traceback: str) -> str | None:
    """The end is kept, because the exception stands there."""
    traceback = traceback.strip("\n")
    if len(traceback) > TRACEBACK_CHARS:
        traceback = "…" + traceback[1 - TRACEBACK_CHARS :]
    return storable(traceback) or None
