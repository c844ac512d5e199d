import compileall
import gc
from pathlib import Path

import pytest
from hypothesis import settings

pytest.register_assert_rewrite("tests.support")

import pytest_cuda_farm  # noqa: E402
from orchestrator import payload  # noqa: E402
from tests.support.farm import Farm  # noqa: E402

NOT_QUICK = {"docker", "indexes", "browser", "hosts", "slurm", "kubernetes", "releases", "long"}
"""The marks of tests that need more than this checkout, or that run a long scenario."""
# They start first, so that the quick ones fill the end.
SLOWEST_FOLDERS = ["environments", "backends", "hosts", "slurm", "kubernetes", "admin", "releases"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture
def farm(tmp_path):
    return Farm(tmp_path)


def pytest_addoption(parser):
    parser.addoption("--quick", action="store_true", help="only the short tests that need no engine or index")


def pytest_sessionstart():
    # Each job gets a copy of the payload, and would compile again whatever has no bytecode here.
    for package in (payload, pytest_cuda_farm):
        compileall.compile_dir(Path(package.__file__).parent, quiet=1)


def pytest_collection_finish():
    # The garbage collector would keep walking every module and test.
    gc.freeze()
    gc.set_threshold(20_000)


def is_quick(item):
    return NOT_QUICK.isdisjoint(mark.name for mark in item.iter_markers())


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """A folder's slow tests share daemons and images, and a file's tests share fixtures: each stay on one worker."""
    if config.getoption("--quick"):
        config.hook.pytest_deselected(items=[item for item in items if not is_quick(item)])
        items[:] = filter(is_quick, items)
    rank = {folder: place for place, folder in enumerate(SLOWEST_FOLDERS)}
    for item in items:
        folder, by_file = item.path.parent.name, is_quick(item) or item.get_closest_marker("long")
        item.add_marker(pytest.mark.xdist_group(f"{folder}.{item.path.stem}" if by_file else folder))
    items.sort(key=lambda item: (is_quick(item), rank.get(item.path.parent.name, len(rank))))
