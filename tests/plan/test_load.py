"""Which jobs share a GPU and cores."""

import random
from dataclasses import replace

import pytest

from orchestrator.config.suites import load_suite
from orchestrator.model.environment import Environment, gpu_device
from orchestrator.model.hosts import Gpu, Host
from orchestrator.model.job import JobSpec
from orchestrator.model.suite import Suite
from orchestrator.plan.forecast import Waiting, forecast
from orchestrator.plan.load import Hold, Load, wait_of
from orchestrator.plan.placement import GPU_MIB_PER_WORKER, worker_count


def host(count=1, name="a", gpu_mib=81079, exclusive=False, **more):
    gpus = [Gpu(uuid=f"{name}{n}", name="H100", memory_mib=gpu_mib, exclusive=exclusive) for n in range(count)]
    return Host(name=name, backend="docker", platform="linux-64", gpus=gpus, **{"cores": 16} | more)


def job(suite, gpus=1, share=True, **more):
    suite = Suite(name=suite, gpus=gpus, share=share, **more) if isinstance(suite, str) else suite
    device = gpu_device("H100", suite.gpus) if suite.gpus else "none"
    return JobSpec(suite=suite, environment=Environment(name="e", device=device), backend="docker", gpus=suite.gpus)


def load_with(on, *specs):
    load = Load()
    for spec in specs:
        load = load.with_job(spec, on)
    return load


def place_last(on, load, *line):
    waits = [wait_of(number, spec, on) for number, spec in enumerate(line)]
    return load.behind(waits, waits[-1], on).place(line[-1], on)


def test_two_suites_share_a_gpu_with_all_their_workers_and_nothing_fits_beside_them():
    load = load_with(host(), job("a"), job("b"))
    assert [(hold.gpus, hold.cores) for hold in load.holds] == [(("a0",), 16)] * 2
    assert not load.place(job("c"), host()) and not load.place(job("c", gpus=0), host())


@pytest.mark.parametrize(
    ("on", "other"),
    [
        (host(), job("a")),
        (host(), job("b", share=False)),
        (host(), job("b", pytest={"wrapper": ["compute-sanitizer"]})),
        (host(), job("b", pytest={"args": ["-n32"]})),
        (host(), job("b", gpu_memory_mib=60_000)),
        (host(), job("b", gpus=0, share=False)),
        (host(exclusive=True), job("b")),
        (host(gpu_mib=48_000), job("b")),
        (host(gpu_mib=0), job("b")),
        (host(memory_mib=24_000), job("b")),
        (host(share=False), job("b")),
    ],
)
def test_these_never_share_whichever_is_first(on, other):
    assert not load_with(on, job("a")).place(other, on)
    assert not load_with(on, other).place(job("a"), on)


def test_a_renamed_copy_of_a_built_in_suite_is_still_that_suite(tmp_path):
    numba, core = (load_suite(name, tmp_path) for name in ("numba_cuda", "cuda_core"))
    load = load_with(host(), job(numba))
    assert load.place(job(core), host())
    assert not load.place(job(numba.model_copy(update={"name": "mine"})), host())


def test_an_idle_gpu_comes_before_a_shared_one_also_on_a_later_host():
    assert load_with(host(2), job("a")).place(job("b"), host(2)).gpus == ("a1",)
    waiting = [Waiting(1, job("a"), 10), Waiting(2, job("b"), 10), Waiting(3, job("c", share=False), 10)]
    assert forecast([host(), host(name="b")], [], waiting) == {1: 10, 2: 10, 3: 20}


def test_a_job_passes_only_those_that_could_join_it_later():
    load = load_with(host(), job("a"))
    assert place_last(host(), load, job("a"), job("b"))
    assert not place_last(host(), load, job("c", share=False), job("b"))
    assert not place_last(host(), load, job("c", gpus=0, share=False), job("b"))
    assert not place_last(host(), load, job("c", gpu_memory_mib=60_000), job("b"))
    assert not place_last(host(), load, job("c", gpus=0), job("b"))


def test_only_jobs_that_share_count_the_cores_of_other_runs():
    others = replace(load_with(host(), job("a"), job("b")), own_cores=0)
    assert not others.place(job("c", gpus=0), host())
    assert others.place(job("c", gpus=0, share=False), host())
    assert Load((Hold(cores=16),)).place(job("c"), host())


def test_a_night_is_forecast_in_pairs_along_its_longest_suite():
    night = [("numba", 1, 55), ("core", 1, 30), ("bindings", 1, 15), ("pathfinder", 0, 5)]
    twice = [(job(name, gpus), seconds) for name, gpus, seconds in night for _ in "ab"]
    ends = forecast([host()], [], [Waiting(number, *it) for number, it in enumerate(twice)])
    assert [ends[number] for number in range(8)] == [55, 110, 30, 60, 75, 90, 95, 100]


@pytest.mark.parametrize("seed", range(30))
def test_whatever_comes_the_rules_hold_and_the_head_of_the_line_is_not_starved(seed):
    draw = random.Random(seed)
    on = host(draw.randint(1, 3), gpu_mib=draw.choice([24_000, 81_079]), cores=draw.choice([4, 16, 64]))
    running, line, head_since = [], [], 0
    for step in range(150):
        while len(line) < 5:
            gpus, workers = draw.choice([0, 1, 1, 1, len(on.gpus)]), draw.choice([None, None, 2, 8])
            spec = job(draw.choice("abc"), gpus, draw.random() < 0.85, pytest={"workers": workers})
            line.append((wait_of(draw.getrandbits(60), spec, on), spec))
        head = line[0]
        for wait, spec in draw.sample(line, len(line)):
            load = Load(tuple(hold for hold, _ in running), sum(hold.cores for hold, _ in running))
            if hold := load.behind([it for it, _ in line], wait, on).place(spec, on):
                running.append((hold, spec))
                line.remove((wait, spec))
        for gpu in on.gpus:
            seated = [spec for hold, spec in running if gpu.uuid in hold.gpus]
            assert len({spec.suite.name for spec in seated}) == len(seated) <= 2
            if len(seated) == 2:
                assert all(spec.suite.share for spec in seated)
                assert sum(worker_count(spec, on) for spec in seated) * GPU_MIB_PER_WORKER <= gpu.memory_mib
        assert sum(hold.cores for hold, _ in running) <= on.cores * (1 + all(hold.share for hold, _ in running))
        assert running
        head_since = head_since if head in line else step
        assert step - head_since <= 20 or not (head[0].count or head[0].share)
        del running[0]
