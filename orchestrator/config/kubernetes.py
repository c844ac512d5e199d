"""The `[kubernetes]` table of farm.toml."""

from orchestrator.model.value import Value


class KubernetesTable(Value):
    namespace: str = "default"
