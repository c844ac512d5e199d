"""The page that compares two nights of many environments, against the overview of the same farm."""

from collections.abc import Iterator
from functools import partial

from benchmarks.bench import Bench
from benchmarks.measuring import in_turns
from benchmarks.nights import farm_at
from benchmarks.serving import serving
from benchmarks.suites import SUITE
from benchmarks.table import Row, at_most
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.service.runs.imports import Destination, import_report

ENVIRONMENTS, BROKEN = 40, 10


def measure(bench: Bench) -> Iterator[Row]:
    reports, home = bench.reports, bench.folder("compare")
    farm = farm_at(home)
    for night, broken in (("before", 0), ("after", BROKEN)):
        for number in range(ENVIRONMENTS):
            report = reports.broken if number < broken else reports.healthy
            import_report(farm, report, reports.facts, Destination(SUITE, f"env{number}", night))
        refresh_audits(farm)
    with serving(home) as server:
        own, other = in_turns([partial(server.time_page, path) for path in ("/compare", "/")], bench.rounds * 3)
    yield at_most(3, f"`/compare` over {ENVIRONMENTS} environments, {BROKEN} of them changed", own, "`/`", other)
