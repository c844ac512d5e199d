"""The eight toolkit images, built from nothing: how long that takes, and how much of them is shared."""

import json
from collections.abc import Iterator, Sequence
from time import perf_counter

from benchmarks.bench import Bench
from benchmarks.docker_engine import Image, docker_yard, why_no_docker
from benchmarks.measuring import FARM, BenchmarkError, farm_variables, run
from benchmarks.table import TIMES, Row, duration
from orchestrator.environments.images.builder import REPOSITORY

CHOICES = ("--suite", "toolkit", "--mode", "all", "--cu", "all", "--no-gpu", "--backend", "docker")


def measure(bench: Bench) -> Iterator[Row]:
    if reason := why_no_docker():
        raise BenchmarkError(f"images needs Docker: {reason}")
    folder = bench.folder("images")
    with docker_yard() as yard:
        variables = farm_variables(folder / "farm") | yard.variables
        began = perf_counter()
        builds = json.loads(run([FARM, "build", "--json", *CHOICES], folder, variables))["builds"]
        seconds, images = perf_counter() - began, yard.images()
    tags = {f"{REPOSITORY}:{build['lock']}" for build in builds}
    apart, together = sum(it["Size"] for it in images if tags & set(it["RepoTags"] or ())), shared_size(images)
    sizes = f"{together / 1e9:.1f} GB / {apart / 1e9:.1f} GB"
    what = f"The {len(tags)} toolkit images, shared layers counted once"
    yield Row(what, "the sum of their sizes", sizes, f"{together / apart:.2f}{TIMES}")
    yield Row("Building them from the base image, with nothing downloaded yet", "", "", duration(seconds))


def shared_size(images: Sequence[Image]) -> int:
    """The engine's size of an image includes its parent's."""
    sizes = {image["Id"]: image["Size"] for image in images}
    return sum(image["Size"] - sizes.get(image["ParentId"], 0) for image in images)
