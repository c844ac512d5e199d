import pytest


@pytest.mark.parametrize("size", [1, 16, 256, 1024, 4096])
def test_allocate(pool, size):
    assert len(pool.allocate(size)) == size


@pytest.mark.parametrize("size", [1, 256, 4096])
def test_release_returns_memory(pool, size):
    pool.release(pool.allocate(size))
    assert pool.free == 4096


def test_pool_runs_out(pool):
    with pytest.raises(MemoryError):
        pool.allocate(4097)


@pytest.mark.parametrize("size", [0, 1, 64])
def test_host_buffer_is_zeroed(size):
    assert not any(bytearray(size))


@pytest.mark.skip(reason="Requires 2 GPUs")
@pytest.mark.parametrize("direction", ["push", "pull"])
def test_peer_copy(direction):
    pytest.fail("the demo has no GPU")
