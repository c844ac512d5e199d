import io

import pytest

from benchmarks import images
from benchmarks.bench import Bench
from benchmarks.docker_engine import docker_yard
from benchmarks.measuring import BenchmarkError
from tests.support.docker_engine import docker, require_docker


def test_images_says_that_it_needs_an_engine(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/none.sock")
    with pytest.raises(BenchmarkError, match=r"needs Docker: .* isn't running"):
        list(images.measure(Bench(tmp_path, 1, 1)))


@pytest.mark.docker
def test_a_shared_layer_counts_once_and_only_what_was_built_is_removed():
    require_docker()
    with docker_yard() as yard:
        (base,) = yard.images()
        for name in ("one", "two"):
            dockerfile = f"FROM {yard.base}\nRUN head -c 1000000 /dev/zero > /{name}"
            list(yard.engine.api.build(fileobj=io.BytesIO(dockerfile.encode()), forcerm=True))
        built = yard.images()
        assert images.shared_size(built) == base["Size"] + 2_000_000
    left = docker("images", "--all", "--quiet", "--no-trunc").split()
    assert base["ParentId"] in left
    assert not {image["Id"] for image in built} & set(left)
