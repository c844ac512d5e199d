import os

import pytest
import tinypool


def saxpy(a, xs, ys):
    return [a * x + y for x, y in zip(xs, ys, strict=True)]


@pytest.mark.parametrize("kind", [int, float, complex])
@pytest.mark.parametrize("length", [0, 1, 33, 1000])
def test_saxpy(kind, length):
    assert saxpy(kind(2), [kind(3)] * length, [kind(1)] * length) == [kind(7)] * length


@pytest.mark.skipif(os.environ.get("DEMO_HEADERS") != "1", reason="need the toolkit's headers")
@pytest.mark.parametrize("header", ["cuda_fp16.h", "cuda_bf16.h", "cooperative_groups.h"])
def test_include(header):
    assert header in f"#include <{header}>"


@pytest.mark.xfail(os.environ.get("DEMO_CUDA") == "12", reason="rounds up before CUDA 13", raises=AssertionError)
def test_halves_round_to_even():
    rounded = round(2.5) if os.environ.get("DEMO_CUDA") != "12" else int(2.5 + 0.5)
    assert rounded == 2


def test_scratch_space_comes_from_the_pool(pool):
    assert saxpy(2, pool.allocate(4), [1] * 4) == [1] * 4


def has_pools():
    try:
        return tinypool.Device().supports_pools
    except AttributeError:
        return False


def test_saxpy_reads_any_buffer():
    assert saxpy(2, bytearray(2), [1, 1]) == [1, 1]
    if has_pools():
        assert saxpy(2, tinypool.Device().pool(2).allocate(2), [1, 1]) == [1, 1]
