"""The farm works when installed away from its checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

ROOT = Path(__file__).parents[2]


@pytest.mark.indexes
def test_a_built_wheel_holds_all_that_its_commands_need(tmp_path):
    def run(*words):
        variables = os.environ | {"FARM_HOME": str(tmp_path / "home")}
        done = subprocess.run(words, cwd=tmp_path, env=variables, capture_output=True, text=True, timeout=600)
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    uv, farm = find_uv_bin(), tmp_path / "env" / "bin" / "farm"
    run(uv, "build", "--wheel", "--out-dir", "dist", ROOT)
    run(uv, "venv", "--python", sys.executable, "env")
    run(uv, "pip", "install", "--python", "env", *(tmp_path / "dist").glob("*.whl"))

    assert "doctor" in run(farm, "--help")
    run(farm, "init")
    planned = json.loads(run(farm, "plan", "--no-gpu", "--backend", "native", "--json"))["jobs"]
    assert {job["suite"] for job in planned} == {"numba_cuda", "pathfinder", "toolkit"}

    (site,) = (tmp_path / "env" / "lib").glob("*/site-packages")
    for folder, installed in {"images": "orchestrator/images", "dashboard": "dashboard"}.items():
        files = [path for path in (ROOT / folder).rglob("*") if path.is_file() and path.suffix != ".pyc"]
        assert [path for path in files if not (site / installed / path.relative_to(ROOT / folder)).exists()] == []
