"""Whether anything slows down or swells as history grows a hundredfold."""

import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

from benchmarks.bench import Bench
from benchmarks.measuring import FARM, BenchmarkError, Sample, farm_variables, in_turns, say, time_call
from benchmarks.nights import ENVIRONMENTS, JOBS_A_NIGHT, add_run, bytes_per_result, farm_at, fill, write_night
from benchmarks.pages import addresses
from benchmarks.serving import Server, peak_megabytes, serving
from benchmarks.suites import SUITE, TESTS_RAN, Reports
from benchmarks.table import Row, at_most, both, under
from orchestrator.service.farm import Farm

Page = tuple[str, str]
"""A route, and what is special about its parameters."""
Addresses = dict[Page, str]


def measure(bench: Bench) -> Iterator[Row]:
    reports, many, few = bench.reports, bench.sized(10_000_000), bench.sized(100_000)
    homes = bench.folder("many"), bench.folder("few")
    farms = [farm_at(home) for home in homes]
    say(f"Making histories of {many:,} and {few:,} results")
    asked = [
        addresses(farm, *fill(farm, reports, round(results / reports.tests / JOBS_A_NIGHT)))
        for farm, results in zip(farms, (many, few), strict=True)
    ]
    with serving(homes[0]) as large, serving(homes[1]) as small:
        pages = _time_pages((large, small), asked, bench.rounds)
        for address in (*asked[0].values(), "/api/runs"):
            large.time_page(address)
        server_peak = peak_megabytes(large.pid)
    worst = _worst(pages)
    what = f"The worst of {len(pages)} pages, {_name(worst)}, with {many:,} results"
    yield at_most(1.5, what, pages[worst][0], f"with {few:,}", pages[worst][1])
    own, other = in_turns([partial(_time_night, farm, reports) for farm in farms], bench.rounds * 4)
    yield at_most(1.3, f"Import and audit of a night, with {many:,} results", own, f"with {few:,}", other)
    yield under(60, "Storage, raw reports apart", bytes_per_result(farms[0]), "bytes a result")
    yield under(300, "Peak memory of `farm serve`, over those pages and the API", server_peak, "MB")
    peaks = {name: _peak_of(homes[0], name, words) for name, words in _commands(reports).items()}
    largest = max(peaks, key=peaks.__getitem__)
    yield under(300, f"Peak memory of the largest of {len(peaks)} commands (`farm {largest}`)", peaks[largest], "MB")


def _time_pages(servers: Sequence[Server], asked: Sequence[Addresses], rounds: int) -> dict[Page, list[Sample]]:
    """The worst of many short measurements is mostly noise, so those that look worst are measured again at length."""
    pages: dict[Page, list[Sample]] = {}

    def time_page(page: Page, rounds: int) -> None:
        sides = [partial(server.time_page, its[page]) for server, its in zip(servers, asked, strict=True)]
        own, other = pages[page] = in_turns(sides, rounds)
        say(
            f"  {_name(page)}: {both(own.wall, other.wall)}, {own.wall / other.wall:.2f}; CPU {own.cpu / other.cpu:.2f}"
        )

    unsure = {page for page in asked[0] if not page[0].startswith("/api/")}
    for page in sorted(unsure):
        time_page(page, rounds)
    say("Again, from the worst down:")
    while (worst := _worst(pages)) in unsure:
        unsure.remove(worst)
        time_page(worst, rounds * 8)
    return pages


def _worst(pages: dict[Page, list[Sample]]) -> Page:
    return max(pages, key=lambda page: pages[page][0].wall / pages[page][1].wall)


def _name(page: Page) -> str:
    route, case = page
    return f"`{route}` ({case})" if case else f"`{route}`"


def _time_night(farm: Farm, reports: Reports) -> Sample:
    return time_call(partial(add_run, farm, write_night(farm, reports, 1, broken=True), reports.facts))


def _commands(reports: Reports) -> dict[str, list[str]]:
    """`gc` is last, because it deletes most of the history."""
    return {
        "import": [str(reports.healthy), "--suite", SUITE, "--env", ENVIRONMENTS[0]],
        "audit": [],
        "export": [],
        "runs": ["--json"],
        "run": ["--suite", str(reports.suite_file), "--python", sys.executable, "--env", ENVIRONMENTS[0]],
        "backup": ["backup.db"],
        "gc": [],
    }


def _peak_of(home: Path, name: str, words: list[str]) -> float:
    command = [str(FARM), name, *words]
    quiet = subprocess.DEVNULL
    peak = 0.0
    with subprocess.Popen(command, cwd=home, env=farm_variables(home), stdout=quiet, stderr=quiet) as process:
        while process.poll() is None:
            peak = max(peak, peak_megabytes(process.pid))
            time.sleep(0.01)
    if process.returncode not in TESTS_RAN:
        raise BenchmarkError(f"`{' '.join(command)}` exited {process.returncode}")
    say(f"  `farm {name}`: {peak:.0f} MB")
    return peak
