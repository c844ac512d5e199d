"""The tutorial's commands work, from the install on, and print what the page shows."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCKS = re.findall(r"(?s)```(sh|text)\n(.*?)```", (ROOT / "docs/start/tutorial.md").read_text(encoding="utf-8"))
READERS_TESTS = """
    import os

    import pytest


    def test_read(): assert os.read
    def test_write(): assert os.write

    @pytest.mark.skip(reason="needs 2 GPUs")
    def test_copy(): pass

    def test_direct():
        try:
            os.O_DIRCET
        except Exception:
            pytest.skip("direct I/O is not supported")
"""
# The page's commands exit 1 where they find something. Any higher status ends the block.
STOP_ON_ERROR = "trap 'status=$?; [ $status = 1 ] || exit $status' ERR\n"


@pytest.mark.indexes
def test_the_tutorial_leads_to_the_findings_that_it_shows(farm):
    project, tools = farm.folder / "project", farm.folder / "tools"
    farm.write("project/tests/test_io.py", READERS_TESTS)
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    path = [project / ".venv/bin", tools / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    variables = farm.variables | {
        "PATH": os.pathsep.join(map(str, path)),
        "VIRTUAL_ENV": str(project / ".venv"),
        "UV_TOOL_DIR": str(tools),
        "UV_TOOL_BIN_DIR": str(tools / "bin"),
    }

    statuses, printed = [], ""
    for kind, text in BLOCKS:
        if kind == "sh":
            folder = project if statuses else ROOT
            command = ["bash", "-c", STOP_ON_ERROR + text]
            done = subprocess.run(command, cwd=folder, env=variables, capture_output=True, text=True, timeout=600)
            assert done.returncode in (0, 1), text + done.stdout + done.stderr
            statuses.append(done.returncode)
            printed = done.stdout
        else:
            for line in filter(None, text.splitlines()):
                assert re.search(".*".join(map(re.escape, line.split("..."))), printed), f"{line}\n{printed}"

    assert statuses == [0, 0, 1, 1, 1, 0]
    assert (tools / "bin/farm").exists()
    assert not list(project.glob(".venv/lib/*/site-packages/orchestrator"))
