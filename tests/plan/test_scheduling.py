from datetime import timedelta

from hypothesis import given
from hypothesis import strategies as st

from orchestrator.model.hosts import Host, Wait
from orchestrator.plan.load import Hold, Load
from orchestrator.plan.scheduling import time_aside, urgency

GPUS = ["a", "b", "c"]


def spoken_for(leased, line, own):
    host = Host(name="", backend="docker", platform="linux-64", cores=1)
    return Load((Hold(tuple(leased)),)).behind(line, own, host).gpus


def test_a_job_that_needs_two_gpus_is_not_overtaken_by_later_ones():
    pair, single = Wait(1, False, GPUS[:2], 2), Wait(2, False, GPUS, 1)
    assert spoken_for({"a"}, [pair, single], single) == {"a", "b"}
    assert spoken_for({"a"}, [pair, single], pair) == {"a"}


def test_a_sweep_yields_only_the_gpus_that_others_wait_for():
    sweep, interactive = Wait(1, True, GPUS, 1), Wait(2, False, ["b"], 1)
    assert spoken_for((), [sweep, interactive], sweep) == {"b"}
    assert spoken_for((), [sweep], interactive) == set()


@given(st.lists(st.tuples(st.booleans(), st.integers(1, 3)), min_size=1, max_size=6))
def test_someone_in_the_line_can_always_have_an_idle_host(wishes):
    line = [Wait(number, sweep, GPUS, count) for number, (sweep, count) in enumerate(wishes)]
    assert any(len(GPUS) - len(spoken_for((), line, wait)) >= wait.count for wait in line)


def test_an_image_at_hand_outweighs_a_small_difference_in_length_only():
    assert urgency(100, "a", {"a"}) > urgency(120, "a", {"b"})
    assert urgency(100, "a", {"a"}) < urgency(600, "a", {"b"})


def test_time_aside_grows_to_an_hour():
    minutes = [(time_aside(failures) or timedelta()).seconds // 60 for failures in range(1, 8)]
    assert minutes == [0, 0, 5, 15, 60, 60, 60]
