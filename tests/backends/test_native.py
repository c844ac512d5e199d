"""What only the native backend does."""

import os
import subprocess
import sys
import venv

import pytest

from orchestrator.model.errors import Unavailable
from tests.support.docker_engine import quiet, spec_for


def test_an_interpreter_keeps_its_variables_and_sees_only_leased_gpus(native, monkeypatch, tmp_path):
    (tmp_path / "extra").mkdir()
    (tmp_path / "extra/on_the_path.py").touch()
    monkeypatch.chdir(tmp_path)
    for name, value in {"PYTHONPATH": "extra", "CUDA_HOME": "/opt/cuda", "CUDA_VISIBLE_DEVICES": "0,1,2"}.items():
        monkeypatch.setenv(name, value)
    tests = f"""
        import os, on_the_path

        def test_it():
            assert os.environ["CUDA_HOME"] == "/opt/cuda"
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "GPU-a,GPU-b"
            assert os.getsid(0) != {os.getsid(0)}
    """
    attempt, _ = native.run(tests, gpus=("GPU-a", "GPU-b"))
    assert native.outcomes(attempt) == {"test_it": "passed"}


def test_an_interpreter_without_pytest_is_told_what_to_install(native, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    with pytest.raises(Unavailable, match="pip install pytest pytest-xdist pytest-json-report"):
        native.backend.prepare(spec_for(None, None, interpreter=tmp_path / "bare/bin/python"), None, quiet)


def test_an_interpreter_needs_neither_docker_nor_rattler():
    check = "import sys, orchestrator.backends.native.backend"
    check += "; sys.exit(bool({'docker', 'rattler'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
