"""Which kernel caches a job is offered, and which jobs may leave theirs for later ones."""

import hashlib
import os
import re
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from orchestrator.backends.protocol import Attempt
from orchestrator.backends.registry import BACKENDS
from orchestrator.dispatch.farm import Farm
from orchestrator.environments.cache import digest, file_digest
from orchestrator.environments.kernels import DAMAGE, KernelCache, remove_surplus
from orchestrator.ingest.journal import Journal, kernel_pieces
from orchestrator.model.hosts import Host
from orchestrator.model.job import JobSpec, Lock
from orchestrator.model.records import Job, Run, RunKind
from orchestrator.payload import sanitizer
from orchestrator.payload.kernels.offer import OFFERED_FOLDER, Offer
from orchestrator.plan.placement import driver_for, fitting_gpus

_TESTS_AND_PROSE = re.compile(r"test_.*\.py|.*_test\.py|.*\.(md|rst)")


def offer_kernels(farm: Farm, run: Run, spec: JobSpec, lock: Lock, host: Host, folder: Path) -> None:
    """Puts a copy into the folder of a job that has no GPU yet."""
    if not spec.suite.kernel_caches:
        return
    # An investigation must see the compiler at work, and a sanitizer must watch it.
    if run.kind is RunKind.SCRATCH or sanitizer.place_in(list(spec.suite.pytest.wrapper)) is not None:
        return
    home, key = farm.config.home, digest(farm.attempt_prefix, _key_parts(spec, lock, host))
    kept = None if spec.cold else KernelCache.of(home.cache, key).unpack(folder / OFFERED_FOLDER)
    is_full = spec.only is None and not spec.pytest_args
    may_leave = is_full and run.branch in farm.config.settings.kernels.trusted_branches
    Offer(
        key=key,
        run=kept.run if kept else None,
        stamp=kept.stamp if kept else "",
        stamps_files=bool(spec.interpreter or spec.suite.install.setup or lock.system or not lock.base_image),
        stamps_machine=bool(spec.gpus and (host.is_cluster or not host.driver)),
        ignored=[str(home.root), str(home.cache)],
        journal_limit=BACKENDS[spec.backend].journal_limit if may_leave else 0,
    ).write(folder)


def _key_parts(spec: JobSpec, lock: Lock, host: Host) -> list[object]:
    """All that is known beforehand to bear on a compiler's output. The job's stamp has the rest."""
    suite = spec.suite
    return [
        [suite.name, suite.env, suite.install.setup, suite.pytest.args, suite.pytest.wrapper, suite.pytest.pythonpath],
        [suite.cuda_home, {name: os.environ.get(name) for name in suite.pass_env}],
        [spec.backend, spec.environment.name, lock.key, lock.source and _source_digest(lock.source.folder)],
        [sorted({gpu.name for gpu in fitting_gpus(spec, host)}), driver_for(spec, host)] if spec.gpus else None,
    ]


@lru_cache(maxsize=32)
def _source_digest(frozen: Path) -> str:
    """A source can hold a compiler, or headers, which CuPy's own key overlooks. An edit to a test changes neither."""
    total = hashlib.sha256()
    for path in sorted(frozen.rglob("*")):
        if path.is_file() and not _TESTS_AND_PROSE.fullmatch(path.name):
            total.update(os.fsencode(f"{path.relative_to(frozen)} {file_digest(path)}\n"))
    return total.hexdigest()


def receive_kernels(farm: Farm, job_id: int, attempt: Attempt, journal: Journal) -> None:
    """Of a complete attempt, before it is stored: whichever shard then completes the job finds those of all."""
    if journal.has_kernels and (cache := _cache_to_write(farm, attempt)):
        with suppress(*DAMAGE):
            cache.receive(job_id, journal.warm_from, kernel_pieces(attempt.journal))


def publish_kernels(farm: Farm, job: Job, attempt: Attempt) -> None:
    """Of a complete job."""
    if cache := _cache_to_write(farm, attempt):
        with suppress(OSError):
            cache.publish(job.id, job.run_id, afresh=attempt.spec.cold)
            remove_surplus(farm.config.home.cache)


def _cache_to_write(farm: Farm, attempt: Attempt) -> KernelCache | None:
    """By this machine's copy of the offer, which no job in a container or on a cluster can reach."""
    offer = Offer.read(attempt.folder)
    return KernelCache.of(farm.config.home.cache, offer.key) if offer and offer.journal_limit else None
