"""Importing one report, against only parsing it; and auditing one that has lost most of its tests."""

import gc
import json
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measuring import Sample, in_turns, time_call
from benchmarks.nights import farm_at
from benchmarks.suites import SUITE
from benchmarks.table import Row, at_most
from orchestrator.service.findings.audits import audit_run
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
    yield _with_open_findings(bench)


def _with_open_findings(bench: Bench) -> Row:
    """Both histories know the same tests. In one, two thirds of them have vanished."""
    reports = bench.reports
    report = json.loads(reports.healthy.read_text())
    kept = report["tests"][: len(report["tests"]) // 3]
    shrunk = bench.folder("shrunk") / "report.json"
    summary = {"total": len(kept), "collected": len(kept)}
    shrunk.write_text(json.dumps(report | {"collectors": [], "summary": summary, "tests": kept}))

    def side(name: str, file: Path) -> Callable[[], Sample]:
        farm = farm_at(bench.folder(name))

        def audit(file: Path) -> Sample:
            stored = import_report(farm, file, reports.facts, Destination(SUITE, "ci"))
            return time_call(partial(audit_run, farm, stored.run))

        audit(reports.healthy)
        audit(file)
        return partial(audit, file)

    own, other = in_turns([side("vanished", shrunk), side("whole", reports.healthy)], bench.rounds)
    what = f"An audit with {len(report['tests']) - len(kept):,} of {len(report['tests']):,} tests vanished"
    return at_most(1.3, what, own, "with none", other)
