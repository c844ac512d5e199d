"""waivers.toml: reviewed, expiring exceptions to findings."""

from datetime import date
from pathlib import Path
from typing import Annotated, Any

import tomli_w
from pydantic import BeforeValidator

from orchestrator.audit.rules import RULES, RuleName
from orchestrator.config.files import load_toml, suggest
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
    when: Conditions = {}  # noqa: RUF012
    why: Text
    owner: Text | None = None
    expires: Annotated[date, BeforeValidator(_date)]
    """The last day on which it holds."""


class _WaiverFile(Value):
    waiver: tuple[Waiver, ...] = ()


def waivers_path(config_folder: Path) -> Path:
    """Beside farm.toml, unless only the current folder has one."""
    beside, here = config_folder / FILE_NAME, Path.cwd() / FILE_NAME
    return here if here.exists() and not beside.exists() else beside


def load_waivers(path: Path) -> tuple[Waiver, ...]:
    return load_toml(path, _WaiverFile).waiver if path.exists() else ()


def append_waivers(path: Path, new: list[Waiver]) -> None:
    """Adds to the end of the file, so that the user's comments and layout stay as they are."""
    expected = (*load_waivers(path), *new)
    try:
        before = path.read_bytes() if path.exists() else b""
        newline = "\r\n" if b"\r\n" in before else "\n"
        gap = "" if not before else "\n" if before.endswith(b"\n") else "\n\n"
        added = (gap + "\n".join(map(_entry, new))).replace("\n", newline).encode()
        with path.open("ab") as file:
            file.write(added)
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except UnicodeEncodeError as error:
        raise BadInput(f"{path}: the waiver holds bytes that aren't UTF-8 text; retype it") from error
    if not _reads_as(path, expected):
        path.write_bytes(before)
        raise BadInput(f"{path}: can't add to a list written as `waiver = [...]`; write each entry as [[waiver]]")


def _reads_as(path: Path, expected: tuple[Waiver, ...]) -> bool:
    try:
        return load_waivers(path) == expected
    except BadInput:
        return False


def _entry(waiver: Waiver) -> str:
    table = waiver.model_dump(exclude_defaults=True, exclude={"when"})
    if len(table.get("tests", ())) == 1:
        table["tests"] = waiver.tests[0]
    conditions = f"[waiver.when]\n{tomli_w.dumps(waiver.when)}" if waiver.when else ""
    return f"[[waiver]]\n{tomli_w.dumps(table)}{conditions}"
