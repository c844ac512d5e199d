"""The `[[sweep]]` tables of farm.toml, and `[notify]`, which says who hears of them."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError, available_timezones

from cronsim import CronSim, CronSimError
from packaging.requirements import Requirement
from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, field_validator, model_validator

from orchestrator.config.choices import Choices
from orchestrator.config.files import suggest
from orchestrator.model.errors import BadInput
from orchestrator.model.names import checked_name
from orchestrator.model.suite import Name
from orchestrator.model.value import ANY_CASE, Value

_SHORTHANDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
}
_FORM = 'give minute, hour, day of month, month and day of week, as in "0 2 * * *"'
_MAX_CRON_LENGTH = 500


def _cron(text: str) -> str:
    fields = _SHORTHANDS.get(text.strip(), text).split()
    if len(fields) != 5 or len(text) > _MAX_CRON_LENGTH:
        raise ValueError(f"{text!r:.80} isn't five fields; {_FORM}")
    cron = " ".join(fields)
    try:
        first = next(CronSim(cron, datetime(2000, 1, 1, tzinfo=UTC)), None)
    except CronSimError as error:
        raise ValueError(f"{text!r:.80} has a {str(error).lower()}; {_FORM}") from error
    if first is None:
        raise ValueError(f"{text!r:.80} never fires; no date matches its day, month and day of week")
    return cron


def _zone(name: str) -> str:
    try:
        ZoneInfo(name)
    except (ZoneInfoNotFoundError, ValueError, OSError) as error:
        known = {zone.lower(): zone for zone in available_timezones()}
        hint = suggest(known.get(name.lower(), name), known.values())
        hint = hint if hint.endswith("?") else "give one such as Europe/Berlin"
        raise ValueError(f"unknown time zone {name!r:.80}; {hint}") from error
    return name


def _check_name(key: str, name: str) -> None:
    try:
        checked_name(key, name)
    except BadInput as error:
        raise ValueError(str(error)) from error


class Sweep(Choices):
    name: Name
    cron: Annotated[str, AfterValidator(_cron)]
    timezone: Annotated[str, AfterValidator(_zone)] = "UTC"
    catch_up_hours: Annotated[float, Field(ge=0, le=24 * 31, strict=True)] = 12
    challenge: bool = False
    bisect_minutes: Annotated[float, Field(ge=0, le=24 * 60 * 64, strict=True)] = 20
    """GPU minutes for the causes of its high findings. 0 switches that off."""
    row: tuple[Choices, ...] = ()

    @field_validator("row", mode="before")
    @classmethod
    def _rows_are_listed(cls, rows: object) -> object:
        if isinstance(rows, dict):
            raise ValueError("write [[sweep.row]], with double brackets")
        return rows

    @model_validator(mode="after")
    def _rows_form_one_run(self) -> Self:
        if any("branch" in row.model_fields_set for row in self.row):
            raise ValueError("a row can't have a branch, since all rows form one run; move it up to [[sweep]]")
        # Planning checks these too, but only when the slot has come.
        for row in self.rows():
            for key, name in (("branch", row.branch), ("env", row.env)):
                if name is not None:
                    _check_name(key, name)
        return self

    @property
    def catch_up(self) -> timedelta:
        return timedelta(hours=self.catch_up_hours)

    def rows(self) -> list[Choices]:
        """Each row over the sweep's own choices; variables and pins add up. A sweep without rows is its only row."""
        shared = {"refresh": True} | self.model_dump(include=set(Choices.model_fields), exclude_unset=True)
        return [
            Choices.model_validate(shared | row.model_dump(exclude_unset=True) | self._added_up(row))
            for row in self.row or [Choices()]
        ]

    def _added_up(self, row: Choices) -> dict[str, object]:
        pins = {Requirement(pin).name: pin for pin in (*self.pin, *row.pin)}
        return {"variable": self.variable | row.variable, "pin": tuple(pins.values())}


def _urls(value: Any) -> Any:
    urls = [value] if isinstance(value, str) else value
    if not isinstance(urls, list | tuple) or not all(isinstance(url, str) and url.strip() for url in urls):
        raise ValueError('should be a list of Apprise URLs in quotes, such as ["${FARM_NOTIFY_URL}"]')
    return list(dict.fromkeys(urls))


def _web_address(url: str) -> str:
    if not re.fullmatch(r"https?://[^/\s]\S*", url):
        raise ValueError('should be the address that people open, such as "https://farm.example.com"')
    return url.rstrip("/")


class Notify(Value):
    urls: Annotated[tuple[SecretStr, ...], BeforeValidator(_urls)] = ()
    """`${NAME}` stands for a variable."""
    dashboard_url: Annotated[str, AfterValidator(_web_address)] | None = None
    severity: Annotated[Literal["high", "medium"], ANY_CASE] = "medium"
    """The lowest that is worth a message."""

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError("should be one table: [notify], with urls = [...] under it")
        return table
