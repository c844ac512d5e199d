"""The `[[host]]` tables of farm.toml."""

from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from orchestrator.config.choices import Labels
from orchestrator.model.suite import Name
from orchestrator.model.value import Value

_FORM = "write it like ssh://user@host:22 or unix:///var/run/docker.sock"


def _engine_url(url: str) -> str:
    """No message quotes it, since it may hold a password."""
    try:
        parts = urlsplit(url)
        is_whole = parts.path.strip("/") if parts.scheme in ("unix", "npipe") else parts.hostname and parts.port != 0
    except ValueError:
        raise ValueError(f"has a bad host or port; {_FORM}") from None
    if parts.scheme not in ("ssh", "unix", "npipe", "tcp") or not is_whole or not url.isprintable():
        raise ValueError(f"isn't the address of a Docker engine; {_FORM}")
    if parts.password:
        raise ValueError("holds a password, which ssh won't take; use a key")
    return url


class HostTable(Value):
    name: Name
    url: Annotated[str, AfterValidator(_engine_url)] | None = None
    """A Docker engine: `ssh://user@host` or `unix:///path`. Default: the one that the `docker` command uses."""
    cores: Annotated[int, Field(gt=0, strict=True)] | None = None
    labels: Labels = ()
