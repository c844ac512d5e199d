"""Backs the database up, and prunes runs, images and caches while sparing what is still needed."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from filelock import FileLock

from orchestrator.backends.protocol import ImageHost, image_hosts
from orchestrator.config.folders import Home
from orchestrator.environments.cache import CachePruner, is_building
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.model.job import JobSpec, Lock
from orchestrator.model.records import Pruned
from orchestrator.service.farm import Farm
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.store import lineage, pruning, runs
from orchestrator.store.database import copy_database

JUST_USED = timedelta(hours=1)
"""Between being made and being recorded in a job's lock, an entry of the cache has only its age to protect it."""

Inputs = Sequence[tuple[JobSpec, Lock | None]]


@dataclass(frozen=True)
class Retention:
    runs: timedelta
    cache: timedelta
    """Also for scratch runs."""


@dataclass
class Harvest:
    dry_run: bool
    runs: list[int] = field(default_factory=list)
    spared_runs: list[int] = field(default_factory=list)
    """Old enough to go, but the matrix, a baseline or an open finding refers to them."""
    removed: list[Pruned] = field(default_factory=list)
    database_freed: int = 0
    notes: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)


def collect_garbage(farm: Farm, keep: Retention, now: datetime, *, dry_run: bool) -> Harvest:
    """One part's failure doesn't stop the others. Files go first: on a full disk, deleting rows needs their room."""
    harvest = Harvest(dry_run)
    cutoff = now - max(keep.cache, JUST_USED)
    with FileLock(farm.config.home.root / "gc.lock"):
        with _noting_errors(harvest, "runs"):
            _choose_runs(farm, keep, now, harvest)
        with _noting_errors(harvest, "cache"):
            harvest.removed += _prune_cache(farm, cutoff, harvest)
        has_images = (farm.config.home.cache / "images").is_dir()
        for name, host in image_hosts(farm.config).items() if has_images else ():
            with _noting_errors(harvest, f"host {name}"):
                harvest.removed += _prune_images(farm, host, cutoff, harvest)
        if is_building(farm.config.home.cache):
            harvest.notes.append("A build is under way, so images and package caches were left alone")
        if not dry_run:
            with _noting_errors(harvest, "database"):
                _prune_database(farm, harvest)
    return harvest


@contextmanager
def _noting_errors(harvest: Harvest, part: str) -> Iterator[None]:
    try:
        yield
    except (FarmError, OSError) as error:
        harvest.errors.append(f"{part}: {error}")


def _choose_runs(farm: Farm, keep: Retention, now: datetime, harvest: Harvest) -> None:
    refresh_audits(farm)
    with farm.database.read() as connection:
        referenced = lineage.referenced_runs(connection, branches_since=now - keep.runs)
        referenced |= pruning.newest_runs(connection, branches_since=now - keep.runs)
        old = pruning.old_runs(connection, now - keep.runs, now - max(keep.cache, JUST_USED))
    harvest.runs = [run_id for run_id in old if run_id not in referenced]
    harvest.spared_runs = [run_id for run_id in old if run_id in referenced]


def _prune_database(farm: Farm, harvest: Harvest) -> None:
    before = pruning.database_bytes(farm.database.path)
    doomed, harvest.runs = harvest.runs, []
    # A transaction for each, so that running jobs can store their results in between.
    for run_id in doomed:
        with farm.database.write() as connection:
            deleted = pruning.delete_idle_run(connection, run_id)
        harvest.runs += [run_id] if deleted else []
    with farm.database.write() as connection:
        pruning.delete_unreferenced(connection)
        has_room = pruning.has_free_pages(connection)
    if has_room and _is_busy(farm):
        harvest.notes.append("A run is at work, so the database reuses its free space and shrinks at a later gc")
    elif has_room:
        pruning.compact(farm.database.path)
    harvest.database_freed = max(0, before - pruning.database_bytes(farm.database.path))


def _prune_cache(farm: Farm, cutoff: datetime, harvest: Harvest) -> Iterator[Pruned]:
    pruner = CachePruner(farm.config.home.cache, cutoff.timestamp(), harvest.dry_run)
    inputs, busy = _inputs_in_use(farm, cutoff, harvest), _is_busy(farm)
    yield from pruner.prefixes({lock.key for _, lock in inputs if lock})
    # A job that is still resolving may have picked a checkout that no lock names yet.
    yield from pruner.sources([*_frozen_files(inputs), *(pruner.checkouts() if busy else ())])
    yield from pruner.kernels()
    yield from pruner.records()
    if _is_busy(farm):
        harvest.notes.append("A run is at work, so package caches were left alone")
    else:
        yield from pruner.package_caches()


def _prune_images(farm: Farm, host: ImageHost, cutoff: datetime, harvest: Harvest) -> Iterator[Pruned]:
    in_use = [lock for _, lock in _inputs_in_use(farm, cutoff, harvest) if lock]
    yield from host.prune(in_use, cutoff.timestamp(), dry_run=harvest.dry_run)
    if not _is_busy(farm):
        yield from host.prune_package_cache(cutoff.timestamp(), dry_run=harvest.dry_run)


def _inputs_in_use(farm: Farm, cutoff: datetime, harvest: Harvest) -> Inputs:
    with farm.database.read() as connection:
        return pruning.inputs_in_use(connection, cutoff, set(harvest.runs))


def _frozen_files(inputs: Inputs) -> Iterator[Path]:
    for spec, lock in inputs:
        yield from (source.folder for source in (spec.source, lock and lock.source) if source)
        yield from map(Path, spec.with_packages)
        yield from lock.local.values() if lock else ()


def _is_busy(farm: Farm) -> bool:
    with farm.database.read() as connection:
        return bool(runs.owned_runs(connection))


def back_up(home: Home, destination: Path) -> Path:
    """In a folder, the backup is named after the time. The database isn't migrated, so an upgrade can be undone."""
    if not home.database.is_file():
        raise BadInput(f"{home.database}: no database to back up; check FARM_HOME")
    try:
        target = destination / f"farm-{datetime.now(UTC):%Y%m%dT%H%M%SZ}.db" if destination.is_dir() else destination
        _require_free(target)
        handle, name = tempfile.mkstemp(dir=target.parent, prefix=".farm-backup-", suffix=".partial")
    except OSError as error:
        raise BadInput(f"{destination}: {error.strerror}; give a file in a folder that you can write to") from error
    os.close(handle)
    draft = Path(name)
    try:
        copy_database(home.database, draft)
        _publish(draft, target)
    finally:
        draft.unlink(missing_ok=True)
    return target


def _publish(draft: Path, target: Path) -> None:
    try:
        # Unlike a rename, a link fails where the name has been taken since the check.
        os.link(draft, target)
    except OSError:
        # Or the file system has no links, as on many shares and sticks.
        _require_free(target)
        draft.rename(target)


def _require_free(target: Path) -> None:
    if os.path.lexists(target):
        raise BadInput(f"{target} exists, and a backup replaces nothing; choose another name, or give a folder")
