"""What a job costs around its tests once its environment is built, natively and in Docker."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from statistics import median

from benchmarks.bench import Bench
from benchmarks.commands import PYTEST_ARGUMENTS, time_pytest
from benchmarks.docker_engine import Yard, docker_yard, why_no_docker
from benchmarks.measuring import FARM, Sample, farm_variables, in_turns, run, say, time_call
from benchmarks.suites import pytest_of, write_empty_suite
from benchmarks.table import Row, both, duration
from orchestrator.environments.images.builder import REPOSITORY
from orchestrator.environments.toolkit.layout import IMAGE_PREFIX

MOST_SECONDS_ADDED = 2
# About a checkout of cuda-python.
SOURCE_FILES, BYTES_PER_FILE = 850, 20_000

_TIMER = """
import subprocess, sys, time
began = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
print(time.perf_counter() - began)
"""
# Each job asks for every core, so that they take turns as on one GPU.
_QUEUED_SUITE = 'name = "queued"\ngpus = 0\n[source]\npath = "large"\n[pytest]\nworkers = 256\nargs = ["-pno:xdist"]\n'
_TELL_LIFETIME = """
import atexit, os, pathlib, time
born = int(pathlib.Path("/proc/self/stat").read_text().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK")
atexit.register(lambda: print("lived", born, time.clock_gettime(time.CLOCK_BOOTTIME), flush=True))
"""


@dataclass(frozen=True)
class Site:
    folder: Path
    backend: str
    variables: Mapping[str, str]

    def farm(self, *words: str) -> str:
        variables = {**farm_variables(self.folder / "farm"), **self.variables}
        return run([FARM, *words], self.folder, variables)

    def choices(self, suite_file: str) -> list[str]:
        return ["--suite", suite_file, "--backend", self.backend, "--mode", "wheel"]

    def build(self) -> str:
        """Returns the lock's key. It needs the package indexes."""
        return str(json.loads(self.farm("build", "--json", *self.choices("suite.toml")))["builds"][0]["lock"])

    def time_run(self) -> Sample:
        return time_call(lambda: self.farm("run", *self.choices("suite.toml")))


def measure(bench: Bench) -> Iterator[Row]:
    folder = bench.folder("cached")
    write_empty_suite(folder, 20)
    _write_queued_suite(folder, bench.rounds + 1)
    yield from _native(Site(folder, "native", {}), bench.rounds)
    if reason := why_no_docker():
        say(f"No rows for Docker: {reason}")
        return
    with docker_yard() as yard:
        yield from _docker(Site(folder, "docker", yard.variables), yard, bench.rounds)


def _native(site: Site, rounds: int) -> Iterator[Row]:
    python = site.folder / "farm" / "cache" / "prefixes" / site.build() / "bin" / "python"
    own, bare = in_turns([site.time_run, partial(time_pytest, site.folder, python)], rounds * 3)
    row = _added("a cached native environment", own, "pytest in that environment", bare)
    yield row._replace(by_cpu=f"{own.cpu - bare.cpu:.2f} s more")
    yield _handover(site, "natively", rounds + 1)


def _docker(site: Site, yard: Yard, rounds: int) -> Iterator[Row]:
    """No CPU time, since a container's isn't counted as this process's."""
    image, python = f"{REPOSITORY}:{site.build()}", str(IMAGE_PREFIX / "bin" / "python")
    command = [python, "-c", _TIMER, *pytest_of(python), *PYTEST_ARGUMENTS, "--json-report-file=report.json"]

    def inside() -> Sample:
        return Sample(float(yard.run(image, command, site.folder / "source").split()[-1]), 0)

    own, bare = in_turns([site.time_run, inside], rounds * 3)
    yield _added("a cached image", own, "pytest in that image, timed inside the container", bare)
    yield _handover(site, "in Docker", rounds + 1)


def _added(where: str, own: Sample, against: str, bare: Sample) -> Row:
    more, target = own.wall - bare.wall, f"at most {MOST_SECONDS_ADDED} s more"
    row = Row(f"A whole `farm run` in {where}", against, both(own.wall, bare.wall), f"{more:.2f} s more")
    return row._replace(target=target, met=more <= MOST_SECONDS_ADDED)


def _handover(site: Site, how: str, count: int) -> Row:
    document = site.farm("run", "--json", *site.choices("queued.toml"), "--variant", ",".join(_variants(count)))
    logs = "".join(site.farm("logs", "--env", job["environment"]) for job in json.loads(document)["jobs"])
    lives = sorted((float(born), float(died)) for born, died in re.findall(r"lived (\S+) (\S+)", logs))
    gap = median(born - died for (_, died), (born, _) in pairwise(lives))
    return Row(f"From the end of one job's pytest to the start of the next one's, {how}", "", "", duration(gap))


def _write_queued_suite(folder: Path, jobs: int) -> None:
    (folder / "queued.toml").write_text(_QUEUED_SUITE + "".join(f"[variants.{name}]\n" for name in _variants(jobs)))
    for number in range(SOURCE_FILES):
        file = folder / "large" / f"part{number // 10}" / f"{number}.dat"
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(os.urandom(BYTES_PER_FILE))
    (folder / "large" / "conftest.py").write_text(_TELL_LIFETIME)
    # Long enough for the next job to get ready.
    (folder / "large" / "test_wait.py").write_text("import time\n\ndef test_wait():\n    time.sleep(1)\n")


def _variants(count: int) -> list[str]:
    return [f"v{number}" for number in range(count)]
