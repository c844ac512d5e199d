"""The `[slurm]` table of farm.toml."""

from orchestrator.model.value import Value


class SlurmTable(Value):
    partition: str | None = None
