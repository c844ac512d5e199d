"""The `[notify]` table of farm.toml. Its URLs hold secrets, so no message ever quotes one."""

import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, SecretStr, model_validator

from orchestrator.model.value import Value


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
    severity: Literal["high", "medium"] = "medium"
    """The lowest that is worth a message."""

    @model_validator(mode="before")
    @classmethod
    def _is_a_table(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            raise ValueError("should be one table: [notify], with urls = [...] under it")
        return table
