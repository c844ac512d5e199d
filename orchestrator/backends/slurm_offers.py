"""Works out what one job may ask of a Slurm cluster, from farm.toml and from sinfo."""

import re
from collections.abc import Sequence

from orchestrator.backends.clusters import gpus_on_offer
from orchestrator.backends.slurm_commands import Nodes
from orchestrator.config.slurm import SlurmGpu, SlurmTable
from orchestrator.model.environment import Mode
from orchestrator.model.host import Host

_GRES = re.compile(r"(?:^|,)gpu:(?:([^:(,]+):)?(?:no_consume:)?(\d+)")
_NEEDS = {
    Mode.SYSTEM: 'system mode needs the site\'s toolkit; add to [slurm.toolkit] a line like 13 = ["module load cuda"]',
    Mode.CUSTOM: "custom mode needs an image; set [slurm] container, where the site has Apptainer or Pyxis",
}


def gpu_models(table: SlurmTable, nodes: Sequence[Nodes]) -> Sequence[SlurmGpu]:
    if table.gpu:
        return table.gpu
    counts: dict[str, int] = {}
    for group in _in_partition(table, nodes):
        for kind, count in _GRES.findall(group.gres):
            counts[kind] = max(counts.get(kind, 0), int(count))
    # Sorted, so that a job's default device doesn't change with the nodes' states.
    return [SlurmGpu(name=kind or "gpu", type=kind or None, count=n) for kind, n in sorted(counts.items()) if n]


def describe(table: SlurmTable, nodes: Sequence[Nodes]) -> Host:
    gpus = gpus_on_offer(gpu_models(table, nodes))
    provided = set(Mode) if table.container else {Mode.SYSTEM} if table.toolkit else set()
    return Host(
        name="slurm",
        backend="slurm",
        platform=table.platform,
        cores=min(table.cores, max((group.cores for group in _in_partition(table, nodes)), default=table.cores)),
        gpus=gpus,
        no_gpu_reason=None if gpus else _why_no_gpu(table, nodes),
        missing_modes={mode: reason for mode, reason in _NEEDS.items() if mode not in provided},
        schedules=True,
    )


def _in_partition(table: SlurmTable, nodes: Sequence[Nodes]) -> list[Nodes]:
    if table.partition:
        return [group for group in nodes if group.partition in table.partition.split(",")]
    return [group for group in nodes if group.is_default]


def _why_no_gpu(table: SlurmTable, nodes: Sequence[Nodes]) -> str:
    where = f"partition {table.partition}" if table.partition else "default partition"
    problem = f"the {where} has no GPUs" if _in_partition(table, nodes) else f"Slurm has no {where}"
    others = " or ".join(sorted({group.partition for group in nodes if _GRES.search(group.gres)}))
    return f"{problem}; " + (f"set [slurm] partition to {others}" if others else "declare them under [[slurm.gpu]]")
