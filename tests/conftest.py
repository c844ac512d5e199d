import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

from tests.support.farm import Farm  # noqa: E402

# They start first, so that the quick ones fill the end.
SLOWEST_FOLDERS = ["environments", "backends", "hosts", "slurm", "kubernetes", "admin"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def farm(tmp_path):
    return Farm(tmp_path)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A folder's tests stay on one worker, so that its daemons and images are set up once."""

    def folder_of(item):
        return item.path.parent.name

    for item in items:
        item.add_marker(pytest.mark.xdist_group(folder_of(item)))
    rank = {folder: place for place, folder in enumerate(SLOWEST_FOLDERS)}
    items.sort(key=lambda item: rank.get(folder_of(item), len(rank)))
