import random
from collections import Counter

import pytest

from orchestrator.model.hosts import Timing
from orchestrator.plan.placement import next_count


def contended(count):
    """Fastest at 9 of the counts that are tried from 16."""
    return 150 / count + 1.8 * count


def nights(number, seconds, most=16):
    timings = []
    for night in range(number):
        count = next_count(most, timings)
        timings.insert(0, Timing("gpu1", count, seconds(count, night)))
    return [timing.cores for timing in reversed(timings)]


def test_it_steps_down_while_that_is_faster_and_settles():
    counts = nights(30, lambda count, _: contended(count))
    assert counts[:5] == [16, 12, 9, 7, 9]
    assert counts[12:] == [9] * 18


def test_a_suite_that_scales_keeps_every_core_but_for_rare_tries():
    counts = Counter(nights(100, lambda count, _: 600 / count))
    assert set(counts) == {16, 12}
    assert counts[12] <= 8


@pytest.mark.parametrize("factor", [0.3, 4])
@pytest.mark.parametrize("odd_night", range(14))
def test_one_odd_night_is_soon_put_right(odd_night, factor):
    counts = nights(26, lambda count, night: contended(count) * (factor if night == odd_night else 1))
    assert counts[19:].count(9) >= 6


def test_one_slow_night_doesnt_move_a_settled_count():
    assert nights(30, lambda count, night: contended(count) * (4 if night == 15 else 1))[12:] == [9] * 18


def test_it_climbs_again_when_the_suite_changes():
    counts = nights(80, lambda count, night: contended(count) if night < 20 else 900 / count)
    assert counts[60:].count(16) >= 17


@pytest.mark.parametrize("seed", range(5))
def test_noise_costs_little(seed):
    noise = random.Random(seed)
    counts = nights(200, lambda count, _: contended(count) * noise.uniform(0.95, 1.1))
    assert sum(map(contended, counts)) < 1.04 * 200 * contended(9)


@pytest.mark.parametrize("most", [1, 2, 3])
def test_a_small_host_is_never_probed(most):
    assert set(nights(10, lambda count, _: count, most)) == {most}


def test_counts_beyond_todays_limit_are_ignored():
    assert next_count(8, [Timing("gpu1", 16, 1)]) == 8
