"""The `[[host]]` tables of farm.toml."""

from pydantic import PositiveInt

from orchestrator.model.suite import Name
from orchestrator.model.value import Value


class HostTable(Value):
    name: Name
    url: str | None = None
    """A Docker engine: `ssh://user@host` or `unix:///path`. Default: the one that the `docker` command uses."""
    cores: PositiveInt | None = None
