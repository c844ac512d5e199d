"""The `[build]` table of farm.toml: what environments are built from."""

from orchestrator.model.value import Value


class Build(Value):
    base_image: str | None = None
