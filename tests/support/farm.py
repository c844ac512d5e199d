"""Drives the installed `farm` command in a folder of its own."""

import atexit
import json
import os
import subprocess
import sys
import textwrap
import time
from pathlib import Path

from tests.support.fork_server import ForkServer
from tests.support.interpreter import PYTHON

COMMAND = str(Path(sys.executable).with_name("farm"))


def inherited_variables():
    return {name: value for name, value in os.environ.items() if not name.startswith("PYTEST_")}


FORKS = ForkServer(inherited_variables())
atexit.register(FORKS.close)


class Farm:
    program, forks = COMMAND, FORKS

    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.variables = inherited_variables() | {"FARM_HOME": str(self.home), "COLUMNS": "160"}

    def command(self, *words, expect=0, timeout=600, fork=True):
        """With `fork=False` it starts from nothing, as `spawn` does, which costs a second."""
        argv = [self.program, *map(str, words)]
        if fork and self.forks.can_run(argv, self.variables):
            done = self.forks.run(argv, self.folder, self.variables, timeout)
        else:
            process = self.spawn(*words)
            try:
                streams = process.communicate(timeout=timeout)
            finally:
                process.kill()
            done = subprocess.CompletedProcess(argv, process.returncode, *streams)
        assert "Traceback (most recent call last)" not in done.stderr, done.stderr
        assert expect is None or done.returncode == expect, done.stdout + done.stderr
        return done

    def spawn(self, *words):
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "stdin": subprocess.DEVNULL}
        argv = [self.program, *map(str, words)]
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
        return "--suite", "sample.toml", "--python", PYTHON, "--env", "local"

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
