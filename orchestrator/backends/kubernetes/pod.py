"""The first process of a pod: waits for the attempt's files, runs the payload, and numbers its output.

Its text is the container's command, so it uses only the standard library of Python 3.10.
"""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

FOLDER = "/job"
DELIVERED = f"{FOLDER}/delivered"
LAUNCH = "launch.json"
NO_INPUTS = 75
"""The exit status where nobody brought the files. Waiting longer would keep a GPU idle."""

_WAIT_SECONDS = 600
# Set by the device plugin.
_INHERITED = ("NVIDIA_", "CUDA_VISIBLE_DEVICES")
_MOUNTED_DRIVER = "/usr/local/nvidia/lib64"


def main() -> int:
    # A first process ignores the signals for which it has no handler.
    signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(128 + number))
    deadline = time.monotonic() + _WAIT_SECONDS
    while not os.path.exists(DELIVERED):
        if time.monotonic() > deadline:
            return NO_INPUTS
        time.sleep(0.1)
    payload = _start_payload()
    stopped: list[int] = []

    def stop(number: int, frame: object) -> None:
        stopped.append(number)
        payload.terminate()

    signal.signal(signal.SIGTERM, stop)
    offset = 0
    # With its place in the journal on each line, a reader needs only the end of the log, and notices a gap.
    for line in payload.stdout or ():
        whole = line.removesuffix(b"\n") + b"\n"
        sys.stdout.buffer.write(b"%d %s" % (offset, whole))
        sys.stdout.buffer.flush()
        offset += len(whole)
    # A payload that was stopped exits with 0, and Kubernetes keeps word of an eviction only for a pod that failed.
    status = payload.wait() or -max(stopped, default=0)
    return 128 - status if status < 0 else status


def _start_payload() -> "subprocess.Popen[bytes]":
    launch = json.loads(Path(FOLDER, LAUNCH).read_bytes())
    Path(FOLDER, LAUNCH).unlink()
    variables = {name: value for name, value in os.environ.items() if name.startswith(_INHERITED)}
    if os.path.isdir(_MOUNTED_DRIVER):
        variables["LD_LIBRARY_PATH"] = _MOUNTED_DRIVER
    return subprocess.Popen(
        [sys.executable, launch["entry"]],
        env=variables | launch["variables"],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )


if __name__ == "__main__":
    sys.exit(main())
