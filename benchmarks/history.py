"""Whether anything slows down or swells as history grows a hundredfold."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from benchmarks.bench import Bench
from benchmarks.measuring import FARM, BenchmarkError, farm_variables, in_turns, time_call
from benchmarks.nights import ENVIRONMENTS, add_night, bytes_per_result, farm_at, fill
from benchmarks.serving import peak_megabytes, serving
from benchmarks.suites import SUITE, TESTS_RAN
from benchmarks.table import Row, at_most, under
from orchestrator.model.audits import Audit


def measure(bench: Bench) -> Iterator[Row]:
    many, few = bench.sized(10_000_000), bench.sized(100_000)
    homes = bench.folder("many"), bench.folder("few")
    farms = [farm_at(home) for home in homes]
    pages = [pages_of(fill(farm, bench.reports, results)) for farm, results in zip(farms, (many, few), strict=True)]
    against = f"with {few:,}"
    with serving(homes[0]) as large, serving(homes[1]) as small:
        for name in pages[0]:
            sides = [partial(large.time_page, pages[0][name]), partial(small.time_page, pages[1][name])]
            own, other = in_turns(sides, bench.rounds * 4)
            yield at_most(1.5, f"Page `{name}`, with {many:,} results", own, against, other)
        server_peak = peak_megabytes(large.pid)
    nights = [partial(time_call, partial(add_night, farm, bench.reports, broken=True)) for farm in farms]
    own, other = in_turns(nights, bench.rounds * 2)
    yield at_most(1.3, f"Import and audit of a night, with {many:,} results", own, against, other)
    yield under(60, "Storage, raw reports apart", bytes_per_result(farms[0].database.path), "bytes a result")
    yield under(300, "Peak memory of `farm serve`, over all those pages", server_peak, "MB")
    run_peak = _peak_of_run(homes[0], bench.reports.suite_file)
    yield under(300, f"Peak memory of a `farm run` of {bench.reports.tests:,} tests", run_peak, "MB")


def pages_of(audit: Audit) -> dict[str, str]:
    """Each page's address, by its route."""
    finding = audit.findings[0]
    plain = ("/", "/findings", "/runs", "/tests", "/compare", "/skips", "/toolkits", "/trends")
    return {path: path for path in plain} | {
        "/runs/{run}": f"/runs/{audit.run.id}",
        "/jobs/{job}": f"/jobs/{audit.jobs[-1].job.id}",
        "/findings/{key}": f"/findings/{finding.key}",
        "/history": f"/history?{urlencode({'suite': SUITE, 'id': finding.tests[0]})}",
        "/grid/environments": f"/grid/environments?suite={SUITE}",
        "/grid/runs": f"/grid/runs?suite={SUITE}&env={ENVIRONMENTS[-1]}",
    }


def _peak_of_run(home: Path, suite_file: Path) -> float:
    command = [str(FARM), "run", "--suite", str(suite_file), "--python", sys.executable, "--env", ENVIRONMENTS[0]]
    quiet = subprocess.DEVNULL
    peak = 0.0
    with subprocess.Popen(command, cwd=home, env=farm_variables(home), stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            peak = max(peak, peak_megabytes(process.pid))
            time.sleep(0.01)
    if process.returncode not in TESTS_RAN:
        raise BenchmarkError(f"`{' '.join(command)}` exited {process.returncode}")
    return peak
