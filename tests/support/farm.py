"""Drives the installed `farm` command in a folder of its own."""

import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

COMMAND = str(Path(sys.executable).with_name("farm"))


class Farm:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}
        self.variables = inherited | {"FARM_HOME": str(self.home), "COLUMNS": "160"}

    def command(self, *words, expect=0, timeout=600):
        process = self.spawn(*words)
        try:
            stdout, stderr = process.communicate(timeout=timeout)
        finally:
            process.kill()
        assert "Traceback (most recent call last)" not in stderr, stderr
        assert expect is None or process.returncode == expect, stdout + stderr
        return subprocess.CompletedProcess(words, process.returncode, stdout, stderr)

    def spawn(self, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        argv = [COMMAND, *map(str, words)]
        return subprocess.Popen(argv, cwd=self.folder, env=self.variables, text=True, start_new_session=True, **pipes)

    def document(self, name, *words, expect=0):
        return json.loads(self.command(name, "--json", *words, expect=expect).stdout)

    def write(self, name, text):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(textwrap.dedent(text).lstrip("\n"), encoding="utf-8")
        return path

    def write_suite(self, tests, settings="workers = 0"):
        """The suite `sample`, with one test module. `settings` continues its [pytest] table."""
        self.write("sample/tests/test_sample.py", tests)
        head = 'name = "sample"\ngpus = 0\n[source]\npath = "sample"\n[pytest]\nargs = ["tests"]\n'
        self.write("sample.toml", head + textwrap.dedent(settings))

    @property
    def sample_choices(self):
        return "--suite", "sample.toml", "--python", sys.executable, "--env", "local"

    def run_sample(self, *words, expect=0):
        return self.command("run", *self.sample_choices, *words, expect=expect)

    def only_job(self, *run):
        (job,) = self.document("show", "--tests", *run)["jobs"]
        return job

    def outcomes(self, *run):
        return {test["id"].rpartition("::")[2]: test["outcome"] for test in self.only_job(*run)["tests"]}


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s"
        time.sleep(0.1)
    return value
