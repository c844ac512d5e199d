"""Pruning on a real engine, of layers that the farm's own builder made."""

import os
import secrets
import time

import pytest

from orchestrator.environments.cache import exclusive
from orchestrator.environments.images import pruning
from orchestrator.environments.images.builder import Command, ImageBuilder, Step
from orchestrator.environments.images.client import DockerClient
from orchestrator.environments.images.pruning import ImagePruner
from orchestrator.environments.indexes import Indexes
from tests.support.docker_engine import docker, quiet, require_docker

pytestmark = pytest.mark.docker


@pytest.fixture
def engine():
    require_docker()
    return DockerClient(None)


@pytest.fixture
def layer(engine):
    made = []

    def build(cache, parent):
        builder = ImageBuilder(engine, Indexes({}, "conda-forge", None, cache), "none", quiet)
        step = Step("packages", [Command("mark the layer", ["touch", f"/{secrets.token_hex(8)}"])])
        made.append(builder.run(step, parent))
        return made[-1]

    yield build
    docker("rmi", *reversed(made), check=False)


def test_only_this_farms_unused_images_go(engine, layer, tmp_path):
    ours, theirs, base = tmp_path / "ours", tmp_path / "theirs", os.environ["FARM_BASE_IMAGE"]
    shared = layer(ours, base)
    wanted, foreign, lower = layer(ours, shared), layer(theirs, shared), layer(ours, shared)
    upper = layer(ours, lower)

    def prune(cutoff, dry_run=False):
        return [item.name for item in ImagePruner("here", engine, ours, cutoff, dry_run).images({wanted})]

    assert prune(time.time() - 3600) == []
    with exclusive(ours / "images" / "another-layer"):
        assert prune(time.time() + 60) == []
    assert prune(time.time() + 60, dry_run=True) == [upper, lower]
    removed_id = engine.find_image(lower)["Id"]
    assert prune(time.time() + 60) == [upper, lower]
    assert not engine.find_image(removed_id)
    assert all(map(engine.find_image, [base, shared, wanted, foreign]))


def test_the_package_volume_goes_by_age(engine, tmp_path, monkeypatch):
    name = f"cuda-farm-test-{secrets.token_hex(4)}"
    monkeypatch.setattr(pruning, "CACHE_VOLUME", name)
    docker("volume", "create", name)
    try:
        for cutoff, gone in ((time.time() - 3600, []), (time.time() + 60, [name]), (time.time() + 60, [])):
            assert [item.name for item in ImagePruner("here", engine, tmp_path, cutoff, False).package_cache()] == gone
    finally:
        docker("volume", "rm", name, check=False)
