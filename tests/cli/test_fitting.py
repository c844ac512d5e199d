"""Output fits a terminal and can be copied from it, and stays whole in a pipe."""

import contextlib
import os
import pty
import re
import shlex
import sys
import termios
from concurrent.futures import ThreadPoolExecutor

import pytest
from rich.cells import cell_len
from rich.text import Text

from orchestrator.cli.main import build_app
from orchestrator.cli.output import terminal
from tests.support.dashboard import Stocked
from tests.support.interpreter import PYTHON

REASON = "the driver rejects IPC-enabled memory pools on this platform, 共有メモリ, " * 3 + "so nothing runs"
HIDDEN = [f"tests/ipc/test_{n % 6}.py::test_share_{n % 4}[a b-{n}]" for n in range(300)]
FAILING = ["tests/test_a.py::test_fails", "tests/test_a.py::test_sum[0]", "tests/test_a.py::test_sum[1]"]
ENVIRONMENTS = ["conda-cu13-linux-64-py3.12-1xH100-driver580", "wheel-cu12-linux-aarch64-py3.13-2xL4-driver570"]
COMMANDS = [
    "show",
    "show --outcome failing",
    "show KEY",
    "runs",
    "audit",
    "audit --all",
    "diff 1 2",
    "history test_fails",
    "coverage",
    f"plan --suite sample.toml --python {PYTHON} --env {ENVIRONMENTS[0]}",
    "sweep --list",
    "tokens",
]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fitting")
    stocked, others = Stocked(folder), {f"tests/test_a.py::test_{n}": f"{REASON} {n}" for n in range(20)}
    for night, (hidden, fails) in enumerate([("passed", "passed"), (REASON, "failed")]):
        for name in ENVIRONMENTS:
            tests = dict.fromkeys(HIDDEN, hidden) | others | dict.fromkeys(FAILING, fails)
            facts = {"packages": {f"nvidia-library-{n}": f"13.{night}" for n in range(8)}}
            stocked.add(f"nightly-of-the-release-branch-{night}", tests, env=name, facts=facts, commit="a" * 40)
    (folder / "tests").mkdir()
    (folder / "sample.toml").write_text('name = "sample"\ngpus = 0\n[source]\npath = "tests"\n')
    choices = f'suites = ["sample.toml"]\npython = "{PYTHON}"\nenv = "here"\n'
    sweep = '[[sweep]]\nname = "nightly-of-the-release-branch"\ncron = "0 2,8,14,20 * * mon-fri"\n'
    (folder / "farm.toml").write_text(sweep + choices)
    return folder


@pytest.fixture
def printed(folder, monkeypatch, capsys):
    """Runs a command in this process, on a pseudo-terminal of some width or else into a pipe."""
    monkeypatch.chdir(folder)
    monkeypatch.setenv("FARM_HOME", str(folder / "home"))
    monkeypatch.setenv("TERM", "xterm")

    def call(line):
        terminal.console.cache_clear()
        build_app()(shlex.split(line), prog_name="farm", standalone_mode=False)
        terminal.console.cache_clear()

    def read(descriptor):
        received = b""
        with contextlib.suppress(OSError), open(descriptor, "rb", buffering=0) as screen:
            while chunk := screen.read(65536):
                received += chunk
        return Text.from_ansi(received.decode().replace("\r\n", "\n")).plain

    def printed(line, width=None):
        if "KEY" in line:
            line = line.replace("KEY", re.search(r"farm show (\S+) --run", printed("audit"))[1])
        monkeypatch.setenv("COLUMNS", str(width or 80))
        if width is None:
            call(line)
            return capsys.readouterr().out
        screen, device = pty.openpty()
        termios.tcsetwinsize(device, (50, width))
        with ThreadPoolExecutor() as pool:
            text = pool.submit(read, screen)
            with os.fdopen(device, "w", encoding="utf-8") as stream, monkeypatch.context() as patch:
                patch.setattr(sys, "stdout", stream)
                call(line)
            return text.result()

    return printed


@pytest.mark.parametrize("line", COMMANDS, ids=lambda line: line[:20])
def test_every_line_fits(printed, line):
    for width in (80, 100, 160):
        lines = printed(line, width).splitlines()
        assert 0 < len(lines) < 100
        assert [it for it in lines if cell_len(it) > width] == []


def test_a_pipe_gets_whole_reasons_and_every_id(printed):
    for line in ("audit --all", "show KEY", "show --tests"):
        text = printed(line)
        assert [it for it in (REASON, *HIDDEN) if it not in text] == []


def test_a_terminal_gets_every_id_whole_when_it_asks(printed):
    assert HIDDEN[0] not in printed("show KEY", 80)
    text = printed("show KEY --tests", 60)
    assert [test for test in HIDDEN if test not in text] == []


def test_a_terminal_folds_the_failing_cases_of_a_function(printed):
    assert "test_sum[0] (in 2 environments) and 1 more case: boom" in printed("show", 160)
    assert "test_sum[1]" in printed("show")


def test_a_folded_command_is_the_same_to_a_shell(printed):
    def commands(text):
        return [shlex.split(it) for it in re.findall(r"(?m)^  ((?:farm|pip|pytest) .*)", text.replace("\\\n", ""))]

    folded = printed("show KEY", 50)
    assert "\\\n" in folded
    assert commands(folded) == commands(printed("show KEY"))
    assert len(commands(folded)) == 4


def test_a_narrow_table_loses_no_count(printed):
    text = printed("show", 60)
    assert all(name in text for name in ENVIRONMENTS)
    assert len(re.findall(r"\b320\b", text.partition("\n\n")[0])) == 2
