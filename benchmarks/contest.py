"""Real suites under the farm and under bare pytest, with every run's outcomes compared."""

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from benchmarks.measuring import FARM, BenchmarkError, Sample, farm_variables, run, say, time_command
from benchmarks.suites import TESTS_RAN, pytest_of
from orchestrator.config.suites import load_suite
from orchestrator.environments.interpreter import interpreter_variables
from orchestrator.environments.sources.snapshots import SUPPORT_FOLDER, left_out_paths
from orchestrator.ingest.reports import read_reports
from pytest_cuda_farm.nodeids import without_folders

ENVIRONMENTS = ("a", "b")
"""The night's. They are one interpreter under two names, each with its own history."""


class FarmSample(NamedTuple):
    time: Sample
    slowest_test: float


class Contest:
    def __init__(self, suites: Sequence[str], python: Path, sources: Mapping[str, Path], scratch: Path) -> None:
        given = [str(Path(it).resolve()) if Path(it).is_file() else it for it in suites]
        self.suites = {suite.name: suite for suite in (load_suite(it, Path.cwd()) for it in given)}
        self.outcomes: dict[str, dict[str, str]] = {}
        """Of each suite's first run."""
        self.disagreements: set[tuple[str, str]] = set()
        self.gpus: list[str] = []
        self._given = dict(zip(self.suites, given, strict=True))
        self._python, self._scratch = python, scratch
        self._sources = {name: sources[name].resolve() for name in self.suites if name in sources}
        for name, suite in self.suites.items():
            if suite.source and suite.source.git and name not in sources:
                raise BenchmarkError(f"give a checkout with the tests of {name}: --source {name}=PATH")
        night = {"name": "night", "cron": "@daily", "suites": given, "bisect_minutes": 0}
        night |= {"source": [f"{name}={path}" for name, path in self._sources.items()]}
        rows = [{"python": str(python), "env": name} for name in ENVIRONMENTS]
        (scratch / "farm.toml").write_text(tomli_w.dumps({"sweep": [night | {"row": rows}]}), encoding="utf-8")

    def night(self) -> FarmSample:
        return self._farm("farm, a night", ["sweep", "night"], "home")

    def later_run(self, name: str) -> FarmSample:
        return self._farm(f"farm, {name} with history", self._run_of(name), "home")

    def first_run(self, name: str) -> FarmSample:
        shutil.rmtree(self._scratch / "new-home", ignore_errors=True)
        return self._farm(f"farm, first run of {name}", self._run_of(name), "new-home")

    def pytest(self, name: str, options: Sequence[str]) -> Sample:
        """With a new checkout and an empty home, as in a CI job. Making them isn't timed."""
        suite, bare = self.suites[name], self._scratch / "bare"
        source, report, table = bare / "source", bare / "report.json", suite.source
        shutil.rmtree(bare, ignore_errors=True)
        if origin := self._sources.get(name) or (table and table.path):
            shutil.copytree(origin, source, symlinks=True, ignore=shutil.ignore_patterns(".git", "__pycache__"))
        if table and table.support:
            shutil.copytree(table.support, source / SUPPORT_FOLDER)
        start = source / (table.subdir if table else ".")
        for folder in (start, bare / "home"):
            folder.mkdir(parents=True, exist_ok=True)
        command = [*pytest_of(self._python), *suite.pytest.args, "--rootdir=.", *options]
        left_out = [path.replace("{source}", str(source)) for path in left_out_paths(suite, source)]
        command += [*(f"--ignore={path}" for path in left_out), "--json-report", f"--json-report-file={report}"]
        variables = interpreter_variables(self._python) | suite.env
        folders = [str(start / folder.replace("{source}", str(source))) for folder in suite.pytest.pythonpath]
        variables |= {
            "PYTHONPATH": os.pathsep.join(filter(None, [*folders, variables.get("PYTHONPATH")])),
            "PYTHONHASHSEED": "0",
            "HOME": str(bare / "home"),
            "CUDA_VISIBLE_DEVICES": ",".join(self.gpus[: suite.gpus]) or "-1",
        }
        sample = time_command(command, start, variables, TESTS_RAN)
        say(f"pytest {' '.join(options)}, {name}: {sample.wall:.1f} s, {sample.cpu:.0f} s of CPU")
        results = read_reports(report).account.results
        self._compare(name, {without_folders(it.id, {str(source): "{source}"}): it.outcome for it in results})
        return sample

    def _run_of(self, name: str) -> list[str]:
        source = ["--source", f"{name}={self._sources[name]}"] if name in self._sources else []
        choices = ["--suite", self._given[name], "--python", str(self._python), "--env", ENVIRONMENTS[0]]
        return ["run", *choices, *source, "--branch", "main"]

    def _farm(self, title: str, arguments: list[str], home: str) -> FarmSample:
        variables = farm_variables(self._scratch / home)
        sample = time_command([FARM, *arguments], self._scratch, variables, TESTS_RAN)
        shown = run([FARM, "show", "--tests", "--json"], self._scratch, variables)
        jobs: list[dict[str, Any]] = json.loads(shown)["jobs"]
        parts = ", ".join(f"{job['suite']} {job['seconds']:.1f} s" for job in jobs)
        say(f"{title}: {sample.wall:.1f} s, {sample.cpu:.0f} s of CPU; {parts}")
        for job in jobs:
            self.gpus = job["attempts"][-1]["gpus"] or self.gpus
            self._compare(job["suite"], {test["id"]: test["outcome"] for test in job["tests"]})
        return FarmSample(sample, max(test["duration"] for job in jobs for test in job["tests"]))

    def _compare(self, name: str, outcomes: dict[str, str]) -> None:
        first = self.outcomes.setdefault(name, outcomes)
        odd = sorted(test for test in first.keys() | outcomes.keys() if first.get(test) != outcomes.get(test))
        self.disagreements.update((name, test) for test in odd)
        for test in odd[:10]:
            say(f"  {test}: {outcomes.get(test, 'absent')}, but {first.get(test, 'absent')} in the first run")
