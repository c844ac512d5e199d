"""The farm works when installed away from its checkout."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.support.payload import outcomes, run_job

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

    # The plugin, from the farm's wheel alone, beside its own distribution, and after that has gone.
    python, report = farm.with_name("python"), tmp_path / "farm-report.jsonl"
    (tmp_path / "test_a.py").write_text("def test_a(): pass")

    def check_plugin():
        run(python, "-m", "pytest", "-p", "pytest_cuda_farm", "-W", "error", "test_a.py")
        assert report.read_text().count('"outcome":"passed"') == 1
        report.unlink()

    check_plugin()
    run(uv, "pip", "install", "--python", "env", "--link-mode=copy", ROOT / "pytest_cuda_farm")
    check_plugin()
    (site / "pytest_cuda_farm" / "journal.py").write_text("raise ImportError('another version')")
    assert outcomes(run_job(tmp_path / "job", {"test_a.py": "def test_a(): pass"}, python=python, workers=1)) == {
        "test_a": "passed"
    }
    run(farm, "runs")
    run(uv, "pip", "uninstall", "--python", "env", "pytest-cuda-farm")
    check_plugin()
