"""`farm` on a machine that only declares its GPUs and cores. Jobs are real, and probe a stand-in for the driver."""

import shlex
import subprocess
import sys
from pathlib import Path

from orchestrator.backends.native.backend import NativeBackend
from orchestrator.cli.main import main
from orchestrator.model.hosts import Gpu, Host

ROOT = Path(__file__).parents[1]
_DRIVER = ROOT / "tests/support/fake_libcuda.c"


def declared_farm(folder: Path, gpus: int, cores: int) -> Path:
    """Writes a program that takes the place of `farm`. Needs gcc."""
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", folder / "libcuda.so.1", _DRIVER], check=True)
    command = [f"LD_LIBRARY_PATH={folder}", sys.executable, "-P", __file__, str(gpus), str(cores)]
    program = folder / "declared-farm"
    program.write_text(f'#!/bin/sh\nexec env {shlex.join(command)} "$@"\n', encoding="utf-8")
    program.chmod(0o755)
    return program


def _declare(count: int, cores: int) -> None:
    gpus = tuple(Gpu(uuid=f"GPU-{number}", name="Fake GPU", memory_mib=8192) for number in range(count))
    survey = NativeBackend.survey

    def declared(backend: NativeBackend) -> Host:
        return survey(backend).model_copy(update={"gpus": gpus, "cores": cores, "no_gpu_reason": None})

    NativeBackend.survey = declared  # type: ignore[method-assign, assignment]


if __name__ == "__main__":
    _declare(int(sys.argv.pop(1)), int(sys.argv.pop(1)))
    main()
