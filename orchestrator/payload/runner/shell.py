"""A job that is a shell: the runner sets it up and waits, and `farm shell` enters it from outside."""

from __future__ import annotations

import json
import os
import shlex
import shutil
import sys
import tempfile
from dataclasses import replace
from pathlib import Path
from typing import NoReturn

from ..events import (
    ROUND_VARIABLE,
    RoundPlan,
)
from ..order import ENTRY
from .workspace import Workspace

SHELL = "shell"
"""Among a job's instruments it stands in for pytest. A note of this name says that the shell may be entered."""
PYTEST_COMMAND = "farm-pytest"
_STATE_FILE = "shell.json"


def prepare_shell(workspace: Workspace, plan: RoundPlan) -> None:
    programs = workspace.scratch / "bin"
    programs.mkdir()
    words = shlex.join([sys.executable, str(workspace.folder / ENTRY), PYTEST_COMMAND])
    (programs / PYTEST_COMMAND).write_text(f'#!/bin/sh\nexec {words} "$@"\n', encoding="utf-8")
    (programs / PYTEST_COMMAND).chmod(0o755)
    env = workspace.suite_env()
    state = {
        "env": {**env, "PATH": os.pathsep.join([str(programs), env.get("PATH", os.defpath)])},
        "start": str(workspace.start),
        "pytest": workspace.pytest_command(one_at_a_time=False),
        "plan": vars(plan),
    }
    # It holds the values of `pass_env`.
    (workspace.folder / _STATE_FILE).touch(mode=0o600)
    (workspace.folder / _STATE_FILE).write_text(json.dumps(state), encoding="utf-8")


def enter_shell(folder: Path, command: list[str]) -> NoReturn:
    state = json.loads((folder / _STATE_FILE).read_text(encoding="utf-8"))
    env = {**state["env"], "TERM": os.environ.get("TERM", "dumb"), "PS1": "farm$ "}
    bash = shutil.which("bash", path=env["PATH"])
    words = [bash, "--norc"] if bash else ["/bin/sh"]
    os.chdir(state["start"])
    os.execve(words[0], [*words, *(["-c", *command] if command else [])], env)


def run_pytest_in_shell(folder: Path, args: list[str]) -> NoReturn:
    """With the farm's plugin, so that ids, paths and what the suite leaves out are as in a job."""
    state = json.loads((folder / _STATE_FILE).read_text(encoding="utf-8"))
    plan, round_folder = RoundPlan(**state["plan"]), tempfile.mkdtemp(prefix="round-")
    replace(plan, extra_args=[*plan.extra_args, *args]).write(Path(round_folder))
    os.chdir(state["start"])
    os.execvpe(state["pytest"][0], [*state["pytest"], *args], {**os.environ, ROUND_VARIABLE: round_folder})
