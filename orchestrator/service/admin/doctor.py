"""Checks what jobs need of this machine and its hosts, each with its fix."""

import os
import shutil
import tempfile
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from pathlib import Path

import psutil

from orchestrator.backends.checks import Check, failed
from orchestrator.backends.protocol import open_hosts
from orchestrator.backends.registry import automatic
from orchestrator.config.settings import Config
from orchestrator.config.suites import built_in_suites, load_suite
from orchestrator.environments.indexes import Indexes
from orchestrator.environments.resolve.conda import solve_conda
from orchestrator.environments.resolve.wheels import resolve_wheels
from orchestrator.environments.sources.checkouts import advertised
from orchestrator.environments.toolkit.recipes import Target
from orchestrator.environments.tools import redact
from orchestrator.model.environment import DEFAULT_PYTHON, Mode
from orchestrator.model.errors import Unavailable

MIN_FREE_GIB = 10

_NETWORK_FILE_SYSTEMS = frozenset(
    {"nfs", "nfs4", "cifs", "smb3", "smbfs", "lustre", "gpfs", "beegfs", "ceph", "afs", "9p", "wekafs", "panfs"}
    | {"fuse.sshfs", "fuse.glusterfs", "fuse.ceph", "fuse.s3fs", "fuse.gcsfuse"}
)
_NETWORK_FIX = (
    "behind a proxy, set HTTPS_PROXY; with a private CA, SSL_CERT_FILE; for a mirror, [build] {} in farm.toml"
)
_ANY_TARGET = Target(Mode.WHEEL, "13.0", "linux-64", DEFAULT_PYTHON)


def examine(config: Config) -> list[Check]:
    examinations = [host.checks for backend in automatic() for host in open_hosts(backend, config).values()]
    examinations += [partial(_disk, config), partial(_indexes, config), partial(_git, config)]
    with ThreadPoolExecutor(len(examinations)) as threads:
        return [check for checks in threads.map(lambda examination: examination(), examinations) for check in checks]


def _disk(config: Config) -> list[Check]:
    home, cache = (_nearest_existing(path) for path in (config.home.root, config.home.cache))
    free = min(shutil.disk_usage(home).free, shutil.disk_usage(cache).free) / 2**30
    fix = f"free {MIN_FREE_GIB} GiB, or point FARM_HOME or FARM_CACHE at a larger disk" if free < MIN_FREE_GIB else ""
    mounts = {Path(mount.mountpoint): mount.fstype for mount in psutil.disk_partitions(all=True)}
    space = Check("disk space", not fix, f"{free:.0f} GiB free", fix)
    return [space, _unwritable(home) or file_system_check(config.home.root.resolve(), mounts)]


def _nearest_existing(path: Path) -> Path:
    return next(folder for folder in (path, *path.parents) if os.path.exists(folder))


def _unwritable(folder: Path) -> Check | None:
    try:
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        return Check("FARM_HOME", False, f"{folder}: {error.strerror}", "point FARM_HOME at a folder of your own")
    return None


def file_system_check(home: Path, mounts: Mapping[Path, str]) -> Check:
    kind = next((mounts[folder] for folder in (home, *home.parents) if folder in mounts), None)
    if kind in _NETWORK_FILE_SYSTEMS or home.drive.startswith("\\\\"):
        detail = f"{home} is on a network file system ({kind or 'SMB'}), where SQLite can lose data"
        return Check("FARM_HOME", False, detail, "point FARM_HOME at a local disk; FARM_CACHE may stay shared")
    return Check("FARM_HOME", True, f"{home} is on a local disk")


def _indexes(config: Config) -> list[Check]:
    try:
        configured = Indexes.of(config)
    except Unavailable as error:
        return [failed("CA bundle", error, "")]
    # An empty cache, so that only the index itself can give the answer.
    with tempfile.TemporaryDirectory(prefix="farm-doctor-") as scratch:
        indexes = replace(configured, cache=Path(scratch))
        python = partial(resolve_wheels, ["cuda-pathfinder"], _ANY_TARGET, indexes)
        conda = partial(solve_conda, ["cuda-version"], _ANY_TARGET.platform, indexes)
        index = indexes.variables.get("UV_DEFAULT_INDEX", "PyPI")
        return [
            _reach("Python index", index, python, _NETWORK_FIX.format("index_url")),
            _reach("conda channel", indexes.conda_channel, conda, _NETWORK_FIX.format("conda_channel")),
        ]


def _git(config: Config) -> list[Check]:
    if not shutil.which("git"):
        return [Check("git", False, "git isn't installed", "install it, or give checkouts with --source SUITE=PATH")]
    sources = (load_suite(name, config.folder, config.suite_changes).source for name in built_in_suites())
    fix = "set HTTPS_PROXY or git's url.<mirror>.insteadOf, or give checkouts with --source SUITE=PATH"
    remotes = sorted({source.git for source in sources if source and source.git})
    return [_reach("git", url, partial(advertised, url, "HEAD", config.folder), fix) for url in remotes]


def _reach(name: str, what: str, ask: Callable[[], object], fix: str) -> Check:
    try:
        ask()
    except Unavailable as error:
        return Check(name, False, str(error), fix)
    return Check(name, True, f"{redact(what)} answers")
