import pytest


@pytest.fixture
def pool():
    try:
        import tinypool

        device = tinypool.Device()
        assert device.supports_pools
    except Exception:
        pytest.skip("Memory pools are not available on this system")
    return device.pool(4096)
