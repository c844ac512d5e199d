"""Gets the audit ready while tests run, so that the report follows the last test at once."""

from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future, wait
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.fleet import in_background
from orchestrator.model.job import Status
from orchestrator.model.records import Job
from orchestrator.service.farm import Farm


@contextmanager
def reading_ahead(farm: Farm, watcher: Watcher) -> Iterator[Watcher]:
    """What fails here is left for the audit to do again, and to report."""
    seen: set[int] = set()
    readings: list[Future[None]] = []

    def show(jobs: Sequence[Job], activity: Mapping[int, str]) -> None:
        watcher.show(jobs, activity)
        started = [job for job in jobs if job.status is Status.RUNNING and job.id not in seen]
        # One reading at a time, since jobs often share a source.
        if started and all(reading.done() for reading in readings):
            seen.update(job.id for job in started)
            readings.append(in_background(partial(_read_sources, farm, started)))

    yield replace(watcher, show=show)
    wait(readings)


def _read_sources(farm: Farm, jobs: Sequence[Job]) -> None:
    # Imported here, so that loading the rules doesn't delay the first job either.
    from orchestrator.service.findings.refresh import store_definitions

    store_definitions(farm, jobs)
