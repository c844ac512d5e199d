import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.farm import Farm  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def farm(tmp_path):
    return Farm(tmp_path)
