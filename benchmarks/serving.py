"""A real `farm serve` on loopback: how long its pages take, and how much memory it needs."""

import re
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from benchmarks.measuring import FARM, BenchmarkError, Sample, farm_variables

_PROCESS_CPU_CLOCK = 2


@dataclass(frozen=True)
class Server:
    pid: int
    client: httpx.Client

    def time_page(self, path: str) -> Sample:
        wall, cpu = time.perf_counter(), self._cpu_seconds()
        response = self.client.get(path)
        if response.status_code != httpx.codes.OK:
            raise BenchmarkError(f"{path} answered {response.status_code}")
        return Sample(time.perf_counter() - wall, self._cpu_seconds() - cpu)

    def _cpu_seconds(self) -> float:
        # Linux's `clock_getcpuclockid`, which Python lacks. /proc counts in ticks, longer than many a page takes.
        return time.clock_gettime(~self.pid << 3 | _PROCESS_CPU_CLOCK)


@contextmanager
def serving(home: Path) -> Iterator[Server]:
    command = [str(FARM), "serve", "--port", "0"]
    with subprocess.Popen(command, cwd=home, env=farm_variables(home), stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout
            if not (address := re.search(r"http://[\d.]+:\d+", process.stdout.readline())):
                raise BenchmarkError("`farm serve` didn't say its address")
            with httpx.Client(base_url=address[0], timeout=120, trust_env=False) as client:
                yield Server(process.pid, client)
        finally:
            process.terminate()


def peak_megabytes(pid: int) -> float:
    """Of that process alone; 0 once it has ended."""
    peak = re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())
    return int(peak[1]) * 1024 / 1e6 if peak else 0
