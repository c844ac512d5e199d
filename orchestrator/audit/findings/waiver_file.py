"""waivers.toml: reviewed exceptions to findings, which expire, and acceptances, which don't."""

import os
import shutil
import tempfile
import tomllib
from collections.abc import Sequence
from contextlib import suppress
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

import tomli_w
from pydantic import BeforeValidator

from orchestrator.audit.rules import RULES, RuleName
from orchestrator.config.files import MAX_FILE_BYTES, load_toml, suggest
from orchestrator.model.errors import BadInput
from orchestrator.model.expectations import Conditions, Patterns, Text
from orchestrator.model.value import ANY_CASE, Value

FILE_NAME = "waivers.toml"


def _date(value: Any) -> date:
    """Left to itself, Pydantic would read a number as seconds since 1970."""
    try:
        return date.fromisoformat(str(value))
    except ValueError:
        raise ValueError(f"should be a date such as 2027-03-01, not {value!s:.80}") from None


def _waivable(rule: Any) -> Any:
    waivable = [name for name, each in RULES.items() if not each.about_jobs]
    if isinstance(rule, str) and rule not in waivable:
        if rule in RULES:
            raise ValueError("an incomplete job can't be waived; remove this waiver")
        raise ValueError(f"no rule {rule!r:.80}; {suggest(rule, waivable)}")
    return rule


class Waiver(Value):
    """`suite`, `environment`, `tests` and `reason` are patterns."""

    suite: Text
    environment: Text = "*"
    rule: Annotated[RuleName | None, BeforeValidator(_waivable), ANY_CASE] = None
    reason: str = "*"
    tests: Patterns = ("*",)
    literal: tuple[Annotated[Literal["suite", "environment", "tests"], ANY_CASE], ...] = ()
    """The keys in which `*` stands for itself."""
    when: Conditions = {}  # noqa: RUF012
    why: Text
    owner: Text | None = None
    expires: Annotated[date, BeforeValidator(_date)]
    """The last day on which it holds."""


class RepoAcceptance(Value):
    """`environment` and `reason` are patterns. It names no key or run, since those differ from home to home."""

    why: Text
    suite: Text
    environment: Text = "*"
    rule: Annotated[RuleName, BeforeValidator(_waivable), ANY_CASE]
    reason: str = "*"
    tests: Patterns
    """Whole ids."""
    id: Text
    """What a history remembers it by, so the rest can be edited."""


class _WaiverFile(Value):
    waiver: tuple[Waiver, ...] = ()
    accepted: tuple[RepoAcceptance, ...] = ()


def waivers_path(config_folder: Path) -> Path:
    """Beside farm.toml, unless only the current folder has one."""
    beside, here = config_folder / FILE_NAME, Path.cwd() / FILE_NAME
    return here if here.exists() and not beside.exists() else beside


def load_waivers(path: Path) -> tuple[Waiver, ...]:
    return load_toml(path, _WaiverFile).waiver if path.exists() else ()


def load_acceptances(path: Path) -> tuple[RepoAcceptance, ...]:
    return load_toml(path, _WaiverFile).accepted if path.exists() else ()


def append_entries(path: Path, new: Sequence[Waiver | RepoAcceptance]) -> None:
    """Adds to the end of the file, so that the user's comments and layout stay as they are."""
    load_waivers(path)  # A fault in the file as it stands has a message of its own.
    try:
        before = path.read_bytes() if path.exists() else b""
        newline = "\r\n" if b"\r\n" in before else "\n"
        gap = "" if not before else "\n" if before.endswith(b"\n") else "\n\n"
        added = (gap + "\n".join(map(_entry, new))).replace("\n", newline).encode()
        _check_readable(path, before + added)
        _append(path, added)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except UnicodeEncodeError as error:
        raise BadInput(f"{path}: the waiver holds bytes that aren't UTF-8 text; retype it") from error


def remove_waivers(path: Path, unwanted: Sequence[Waiver]) -> None:
    """Only entries that stand as they were appended, so that nothing of the user's own goes with them."""
    kept = [waiver for waiver in load_waivers(path) if waiver not in unwanted]
    content = path.read_bytes()
    newline = b"\r\n" if b"\r\n" in content else b"\n"
    for waiver in unwanted:
        entry = _entry(waiver).encode().replace(b"\n", newline)
        content = content.replace(newline + entry, b"").replace(entry, b"")
    with tempfile.TemporaryDirectory(dir=path.resolve().parent) as folder:
        trial = Path(folder, FILE_NAME)
        trial.write_bytes(content)
        with suppress(BadInput):
            if list(load_waivers(trial)) == kept and load_acceptances(trial) == load_acceptances(path):
                shutil.copymode(path, trial)
                trial.replace(path.resolve())
                return
    raise BadInput(f"{path}: the waiver has been edited by hand; remove it by hand too")


def _check_readable(path: Path, content: bytes) -> None:
    if len(content) > MAX_FILE_BYTES:
        raise BadInput(
            f"{path}: this waiver would take it past the limit of {MAX_FILE_BYTES // 2**20} MiB, so nothing was added; "
            "name the tests with a pattern, such as --tests 'tests/test_a.py::*', or remove old waivers"
        )
    try:
        tomllib.loads(content.decode("utf-8-sig"))
    except tomllib.TOMLDecodeError:
        raise BadInput(
            f"{path}: can't add to a list written as `waiver = [...]` or `accepted = [...]`; "
            "write each entry as [[waiver]] or [[accepted]]"
        ) from None


def _append(path: Path, added: bytes) -> None:
    """Half an entry, as a full disk leaves it, would make every waiver unreadable."""
    size = path.stat().st_size if path.exists() else None
    try:
        with path.open("ab") as file:
            file.write(added)
    except OSError:
        with suppress(OSError):
            if size is None:
                path.unlink()
            else:
                os.truncate(path, size)
        raise


def _entry(waiver: Waiver | RepoAcceptance) -> str:
    if isinstance(waiver, RepoAcceptance):
        return f"[[accepted]]\n{tomli_w.dumps(waiver.model_dump(exclude_defaults=True))}"
    table = waiver.model_dump(exclude_defaults=True, exclude={"when"})
    if len(table.get("tests", ())) == 1:
        table["tests"] = waiver.tests[0]
    conditions = f"[waiver.when]\n{tomli_w.dumps(waiver.when)}" if waiver.when else ""
    return f"[[waiver]]\n{tomli_w.dumps(table)}{conditions}"
