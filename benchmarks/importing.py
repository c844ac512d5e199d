"""Importing one report, against only parsing it."""

import gc
import json
from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.measuring import Sample, in_turns, time_call
from benchmarks.nights import farm_at
from benchmarks.suites import SUITE
from benchmarks.table import Row, at_most
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.service.runs.imports import Destination, import_report


def measure(bench: Bench) -> Iterator[Row]:
    reports, farm = bench.reports, farm_at(bench.folder("import"))

    def store() -> Sample:
        sample = time_call(partial(import_report, farm, reports.healthy, reports.facts, Destination(SUITE, "ci")))
        refresh_audits(farm)
        return sample

    def parse() -> None:
        # At its best: the collector would charge it for scanning this whole process.
        gc.disable()
        with reports.healthy.open() as file:
            json.load(file)
        gc.enable()

    own, other = in_turns([store, partial(time_call, parse)], bench.rounds * 4)
    what = f"Importing a report of {reports.tests:,} tests ({reports.healthy.stat().st_size / 1e6:.1f} MB)"
    yield at_most(8, what, own, "`json.load`", other)
