"""Works out what one job may ask of a Slurm cluster, from farm.toml and from sinfo."""

import re
from collections.abc import Sequence

from orchestrator.backends.clusters import NodeGpus, common_driver, fits, gpus_on_offer, settled
from orchestrator.backends.slurm.commands import Nodes
from orchestrator.config.hosts import SlurmGpu, SlurmTable
from orchestrator.model.environment import Mode
from orchestrator.model.hosts import Host

_GRES = re.compile(r"(?:^|,)gpu:(?:([^:(,]+):)?(?:no_consume:)?(\d+)")
# Features are the site's own words. These are the spellings that can't mean much else.
_DRIVER = re.compile(r"(?:(?:nvidia|nv|gpu|cuda)[-_]?)?driver[-_:]?r?([4-9]\d\d)(?:\.\d+)*", re.IGNORECASE)
_CAPABILITY = re.compile(r"(?:(?:gpu|cuda)[-_]?)?(?:sm|cc)[-_:]?([3-9]|1\d)\.?(\d)", re.IGNORECASE)
_NEEDS = {
    Mode.SYSTEM: 'system mode needs the site\'s toolkit; add to [slurm.toolkit] a line like 13 = ["module load cuda"]',
    Mode.CUSTOM: "custom mode needs an image; set [slurm] container, where the site has Apptainer or Pyxis",
}


def gpu_models(table: SlurmTable, nodes: Sequence[Nodes]) -> Sequence[SlurmGpu]:
    models = table.gpu or _listed_models(table, nodes)
    return [settled(model, table, _told(model, _selected(table, model, nodes))) for model in models]


def unfit_nodes(table: SlurmTable, model: SlurmGpu, nodes: Sequence[Nodes], cuda_major: str | None) -> list[str]:
    """Those that Slurm might choose, and whose features contradict what the job was promised."""
    groups = _in_partition(table, nodes, model)
    return sorted({it.names for it in groups for gpus in _told(model, [it]) if not fits(gpus, model, cuda_major)})


def _listed_models(table: SlurmTable, nodes: Sequence[Nodes]) -> list[SlurmGpu]:
    counts: dict[str, int] = {}
    for group in _in_partition(table, nodes):
        for kind, count in _GRES.findall(group.gres):
            counts[kind] = max(counts.get(kind, 0), int(count))
    # Sorted, so that a job's default device doesn't change with the nodes' states.
    return [SlurmGpu(name=kind or "gpu", type=kind or None, count=n) for kind, n in sorted(counts.items()) if n]


def describe(table: SlurmTable, nodes: Sequence[Nodes]) -> Host:
    models = gpu_models(table, nodes)
    gpus = gpus_on_offer(models)
    provided = set(Mode) if table.container else {Mode.SYSTEM} if table.toolkit else set()
    return Host(
        name="slurm",
        backend="slurm",
        platform=table.platform,
        cores=min(table.cores, max((group.cores for group in _in_partition(table, nodes)), default=table.cores)),
        gpus=gpus,
        driver=common_driver(models),
        labels=tuple(dict.fromkeys([*table.labels, *_common_features(table, models, nodes)])),
        no_gpu_reason=None if gpus else _why_no_gpu(table, nodes),
        missing_modes={mode: reason for mode, reason in _NEEDS.items() if mode not in provided},
    )


def _in_partition(table: SlurmTable, nodes: Sequence[Nodes], model: SlurmGpu | None = None) -> list[Nodes]:
    if partition := _setting("partition", table, model):
        return [group for group in nodes if group.partition in partition.split(",")]
    return [group for group in nodes if group.is_default]


def _setting(name: str, table: SlurmTable, model: SlurmGpu | None) -> str | None:
    """As sbatch will have it."""
    return table.option(name) or getattr(model, name, None) or getattr(table, name)


def _selected(table: SlurmTable, model: SlurmGpu | None, nodes: Sequence[Nodes]) -> list[Nodes]:
    """Those that a job may land on. None under a constraint that is more than a list of features."""
    groups = _in_partition(table, nodes, model)
    if not (constraint := _setting("constraint", table, model)):
        return groups
    if re.search(r"[][()*!]", constraint) or ("|" in constraint and re.search("[&,]", constraint)):
        return []
    wanted, enough = re.split("[|&,]", constraint), any if "|" in constraint else all
    return [group for group in groups if enough(feature in group.features for feature in wanted)]


def _told(model: SlurmGpu, groups: Sequence[Nodes]) -> list[NodeGpus]:
    """Of the groups that have the model. A node with two kinds of GPU doesn't tell which has which capability."""
    told = []
    for group in groups:
        kinds = _GRES.findall(group.gres)
        branches = {match[1] for match in map(_DRIVER.fullmatch, group.features) if match}
        capabilities = {f"{match[1]}.{match[2]}" for match in map(_CAPABILITY.fullmatch, group.features) if match}
        if count := sum(int(count) for kind, count in kinds if model.type in (None, kind)):
            told.append(NodeGpus(count, _only(branches), _only(capabilities) if len(dict(kinds)) == 1 else None))
    return told


def _only(values: set[str]) -> str | None:
    return min(values) if len(values) == 1 else None


def _common_features(table: SlurmTable, models: Sequence[SlurmGpu], nodes: Sequence[Nodes]) -> list[str]:
    """A label has to hold wherever a job lands."""
    selections = [_selected(table, model, nodes) for model in (None, *models)]
    features = [set(group.features) for groups in selections for group in groups]
    return sorted(set.intersection(*features)) if all(selections) else []


def _why_no_gpu(table: SlurmTable, nodes: Sequence[Nodes]) -> str:
    where = f"partition {table.partition}" if table.partition else "default partition"
    problem = f"the {where} has no GPUs" if _in_partition(table, nodes) else f"Slurm has no {where}"
    others = " or ".join(sorted({group.partition for group in nodes if _GRES.search(group.gres)}))
    return f"{problem}; " + (f"set [slurm] partition to {others}" if others else "declare them under [[slurm.gpu]]")
