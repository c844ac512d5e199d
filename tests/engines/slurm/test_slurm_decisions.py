"""What the farm makes of Slurm's answers that a one-node cluster can't give, and of a wrong [slurm] table."""

import pytest

from orchestrator.backends.protocol import Phase, State
from orchestrator.backends.slurm.commands import Entry, Nodes
from orchestrator.backends.slurm.offers import describe, gpu_models, unfit_nodes
from orchestrator.backends.slurm.states import Traces, state_at_end, state_in_queue
from orchestrator.config.files import validate
from orchestrator.config.hosts import SlurmTable
from orchestrator.config.settings import Settings
from orchestrator.model.errors import BadInput

GONE = State(Phase.LOST, "its process is gone")
NODES = [
    Nodes("cpu", True, 64, "(null)"),
    Nodes("gpu", False, 32, "gpu:h100:4(S:0-1),shard:h100:16(S:0-1),gpu:a100_1g.5gb:7(S:0,2)"),
    Nodes("gpu", False, 32, "gpu:h100:8(S:0-1)"),
    Nodes("old", False, 2, "nic:1,gpu:2"),
]


def traces(log="", journal=GONE, began=True):
    return Traces(submitted=True, script_began=began, payload_began=began, log=log, journal=journal)


@pytest.mark.parametrize(
    ("entry", "left", "phase", "words"),
    [
        (Entry("1", "OUT_OF_MEMORY"), traces(), Phase.ENDED, "memory"),
        (Entry("1", "OUT_OF_MEMORY"), traces(journal=State(Phase.ENDED)), Phase.ENDED, "memory"),
        (None, traces("error: Detected 1 oom_kill event in StepId=1.batch."), Phase.ENDED, "memory"),
        (None, traces("*** JOB 1 ON n CANCELLED AT 02:00 DUE TO PREEMPTION ***"), Phase.LOST, "pre-empted"),
        (Entry("1", "NODE_FAIL"), traces(), Phase.LOST, "node failed"),
        (Entry("1", "RUNNING"), traces(), Phase.LOST, "gone"),
        (Entry("1", "FAILED"), traces(began=False), Phase.LOST, "[slurm] folder"),
        (Entry("1", "PENDING", restarts=1), traces(began=False), Phase.LOST, "requeued"),
    ],
)
def test_an_end_is_named(entry, left, phase, words):
    state = state_at_end(entry, left)
    assert state.phase is phase and words in state.detail


def test_a_job_that_had_finished_is_not_spoilt_by_what_befell_it_later():
    assert state_at_end(Entry("1", "NODE_FAIL"), traces(journal=State(Phase.ENDED))) == State(Phase.ENDED)


@pytest.mark.parametrize(
    ("entry", "phase"),
    [
        (Entry("1", "PENDING", reason="QOSMaxGRESPerUser"), Phase.WAITING),
        (Entry("1", "PENDING", reason="QOSMaxJobsPerUserLimit"), Phase.WAITING),
        (Entry("1", "PENDING", reason="QOSMaxWallDurationPerJobLimit"), Phase.ENDED),
        (Entry("1", "PENDING", reason="PartitionTimeLimit", partitions="short,long"), Phase.WAITING),
        (Entry("1", "COMPLETING", restarts=1), Phase.RUNNING),
        (Entry("1", "SUSPENDED"), Phase.RUNNING),
    ],
)
def test_a_job_in_the_queue_is_given_up_only_where_it_can_never_start(entry, phase):
    assert state_in_queue(entry).phase is phase


@pytest.mark.parametrize(
    ("partition", "models"),
    [("gpu", [("a100_1g.5gb", 7), ("h100", 8)]), ("old", [(None, 2)]), (None, [])],
)
def test_gpus_are_read_from_the_partition(partition, models):
    assert [(it.type, it.count) for it in gpu_models(SlurmTable(folder="f", partition=partition), NODES)] == models


MIXED = [
    Nodes("gpu", True, 8, "gpu:h100:4", ("ib", "sm_90", "driver_580.65.06"), "new[1-2]"),
    Nodes("gpu", True, 8, "gpu:h100:8", ("ib", "lts", "GPU_CC:9.0", "nvidia-driver-535"), "lts1"),
    Nodes("gpu", True, 8, "gpu:v100:2", ("ib", "cc70", "driver_580"), "volta1"),
]


@pytest.mark.parametrize(
    ("table", "cuda", "promised", "unfit"),
    [
        ({}, "13", ("580", "9.0", 4), ["lts1"]),
        ({"driver": 535}, "12", ("535", "9.0", 8), ["new[1-2]"]),
        ({"constraint": "ib&lts"}, "12", ("535", "9.0", 8), ["new[1-2]"]),
        ({"options": ["--constraint=lts|none"]}, "12", ("535", "9.0", 8), ["new[1-2]"]),
        ({"constraint": "[ib|lts]"}, "12", (None, None, 8), []),
        ({"gpu": [{"name": "any"}]}, "12", ("580", None, 4), ["lts1"]),
        ({"gpu": [{"name": "any"}]}, "13", ("580", None, 4), ["lts1", "volta1"]),
        ({"gpu": [{"name": "old", "compute_capability": 7.0}]}, "12", ("580", "7.0", 2), ["lts1", "new[1-2]"]),
    ],
)
def test_a_job_keeps_off_nodes_that_are_not_what_it_was_promised(table, cuda, promised, unfit):
    table = SlurmTable(folder="f", **table)
    model = gpu_models(table, MIXED)[0]
    assert (model.driver, model.compute_capability, model.count) == promised
    assert unfit_nodes(table, model, MIXED, cuda) == unfit


def test_the_survey_has_what_holds_for_all_nodes():
    host = describe(SlurmTable(folder="f", labels=["site"]), MIXED)
    assert (host.driver, host.labels) == ("580", ("site", "ib"))
    assert {(gpu.name, gpu.compute_capability) for gpu in host.gpus} == {("h100", "9.0"), ("v100", "7.0")}
    assert describe(SlurmTable(folder="f"), [*MIXED, Nodes("gpu", True, 8, "gpu:h100:4")]).gpus[0].driver is None


def test_a_partition_without_gpus_names_those_with_some():
    reason = describe(SlurmTable(folder="f", partition="gup"), NODES).no_gpu_reason
    assert reason == "Slurm has no partition gup; set [slurm] partition to gpu or old"


@pytest.mark.parametrize(
    ("table", "words"),
    [
        ({"time_limit": "2h"}, 'slurm.time_limit: give a time such as "2:30:00"'),
        ({"memory": "32 GB"}, "slurm.memory: give a size"),
        ({"partition": "a\n#SBATCH"}, "slurm.partition: give one line"),
        ({"options": ["--job-name=x"]}, "can't have --job-name"),
        ({"options": ["--qos high"]}, "isn't a long option"),
        ({"driver": "latest"}, "slurm.driver: give a driver"),
        ({"gpu": [{"name": "a", "compute_capability": "sm_90"}]}, "give a compute capability"),
        ({"container": "apptainer"}, "both container and registry"),
    ],
)
def test_a_wrong_setting_is_named(table, words):
    with pytest.raises(BadInput, match=words):
        validate({"slurm": {"folder": "f", **table}}, Settings, "farm.toml")
