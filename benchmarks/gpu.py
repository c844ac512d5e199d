"""A real suite on a real GPU: the farm against serial pytest and against hand-tuned xdist."""

import json
import os
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from benchmarks.measuring import FARM, BenchmarkError, Sample, farm_variables, run, say, time_command, typical
from benchmarks.suites import TESTS_RAN, pytest_of
from benchmarks.table import Row, faster
from orchestrator.config.suites import load_suite
from orchestrator.environments.interpreter import interpreter_variables
from orchestrator.environments.sources.snapshots import SUPPORT_FOLDER, left_out_paths
from orchestrator.ingest.reports import read_reports

HAND_TUNED = ("-n16", "--dist", "worksteal")


@dataclass(frozen=True)
class Trial:
    suite: str
    python: Path
    source: Path
    rounds: int
    serial_rounds: int
    history: int
    """Runs of the farm before the measured ones."""


def measure(trial: Trial, scratch: Path) -> Iterator[Row]:
    if os.geteuid() == 0:
        raise BenchmarkError("run this as an ordinary user: as root, GPU tests can change the GPU's settings")
    contest = Contest(trial, scratch)
    for _ in range(trial.history):
        contest.farm("farm, making history")
    farm, tuned, serial, warm = [], [], [], []
    for number in range(max(trial.rounds, trial.serial_rounds)):
        if number < trial.rounds:
            farm.append(contest.farm("farm"))
            tuned.append(contest.fresh_pytest("xdist", HAND_TUNED))
        if number < trial.serial_rounds:
            serial.append(contest.fresh_pytest("serial", ()))
            warm.append(contest.pytest("xdist, caches kept", HAND_TUNED))
    what = f"{contest.suite.name} on one GPU, with history"
    if serial:
        yield faster(5, what, typical(farm), "serial pytest", typical(serial))
    yield faster(1.3, what, typical(farm), f"`pytest {' '.join(HAND_TUNED)}`", typical(tuned))
    if warm:
        kept = faster(1, "The same", typical(farm), "that pytest with the caches of an earlier run", typical(warm))
        yield kept._replace(target="", met=None)
    odd = len(contest.disagreements)
    yield Row(
        "Outcomes of those runs", "each other", f"{len(contest.outcomes)} tests", f"{odd} differ", "", "0", not odd
    )


class Contest:
    """Runs the sides, and compares each run's outcomes with the first's."""

    def __init__(self, trial: Trial, scratch: Path) -> None:
        self.suite = load_suite(trial.suite, Path.cwd())
        self.outcomes: dict[str, str] = {}
        self.disagreements: set[str] = set()
        self._trial, self._scratch = trial, scratch
        self._subdir = self.suite.source.subdir if self.suite.source else "."
        if not (trial.source / self._subdir).is_dir():
            raise BenchmarkError(f"--source {trial.source}: holds no folder {self._subdir}; give a checkout's root")
        self._gpus: list[str] = []
        self._bare = scratch / "bare"
        self._check_out(scratch / "for-farm")

    def farm(self, title: str) -> Sample:
        scratch, variables = self._scratch, farm_variables(self._scratch / "farm")
        suite = Path(self._trial.suite)
        choices = ["--suite", str(suite.resolve() if suite.is_file() else suite), "--branch", "main"]
        choices += ["--source", f"{self.suite.name}=for-farm", "--python", str(self._trial.python), "--env", "bench"]
        sample = time_command([FARM, "run", *choices], scratch, variables, TESTS_RAN)
        [job] = json.loads(run([FARM, "show", "--tests", "--json"], scratch, variables))["jobs"]
        attempt = job["attempts"][-1]
        self._gpus = attempt["gpus"]
        say(f"{title}: {sample.wall:.1f} s, of which the job {job['seconds']} s on {attempt['cores']} cores")
        self._compare({test["id"]: test["outcome"] for test in job["tests"]})
        return sample

    def fresh_pytest(self, title: str, options: tuple[str, ...]) -> Sample:
        """With a new checkout and an empty home, as in a CI job and in each of the farm's. Making them isn't timed."""
        shutil.rmtree(self._bare, ignore_errors=True)
        self._check_out(self._bare / "source")
        if self.suite.source and self.suite.source.support:
            shutil.copytree(self.suite.source.support, self._bare / "source" / SUPPORT_FOLDER)
        (self._bare / "home").mkdir()
        return self.pytest(title, options)

    def pytest(self, title: str, options: tuple[str, ...]) -> Sample:
        start, report = self._bare / "source" / self._subdir, self._bare / "report.json"
        report.unlink(missing_ok=True)
        command = [*pytest_of(self._trial.python), *self.suite.pytest.args, "--rootdir=.", *options]
        command += [f"--ignore={path}" for path in left_out_paths(self.suite, self._bare / "source")]
        command += ["--json-report", f"--json-report-file={report}"]
        sample = time_command(command, start, self._pytest_variables(start), TESTS_RAN)
        say(f"{title}: {sample.wall:.1f} s")
        self._compare({result.id: result.outcome for result in read_reports(report).account.results})
        return sample

    def _check_out(self, folder: Path) -> None:
        shutil.copytree(self._trial.source, folder, symlinks=True, ignore=shutil.ignore_patterns(".git", "__pycache__"))

    def _pytest_variables(self, start: Path) -> dict[str, str]:
        """Those that the farm gives a job."""
        variables = interpreter_variables(self._trial.python) | self.suite.env
        folders = [*(str(start / folder) for folder in self.suite.pytest.pythonpath), variables.get("PYTHONPATH")]
        return variables | {
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
            "PYTHONHASHSEED": "0",
            "HOME": str(self._bare / "home"),
            "CUDA_VISIBLE_DEVICES": ",".join(self._gpus) or "-1",
        }

    def _compare(self, outcomes: dict[str, str]) -> None:
        first = self.outcomes = self.outcomes or outcomes
        odd = sorted(test for test in first.keys() | outcomes.keys() if first.get(test) != outcomes.get(test))
        self.disagreements.update(odd)
        for test in odd[:10]:
            say(f"  {test}: {outcomes.get(test, 'absent')}, but {first.get(test, 'absent')} in the first run")
