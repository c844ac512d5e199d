import pytest

from tests.support.dashboard import Stocked


@pytest.fixture
def stocked(tmp_path):
    return Stocked(tmp_path)
