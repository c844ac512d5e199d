import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from orchestrator.environments.cache import make_once

KILLED_BUILD = """
import os, pathlib, sys
from orchestrator.environments.cache import make_once

folder = pathlib.Path(sys.argv[1])
make_once(folder, lambda: ((folder / "half").mkdir(parents=True), os.kill(os.getpid(), 9)))
"""


def test_many_threads_build_once_over_the_remains_of_a_killed_build(tmp_path):
    folder, builds = tmp_path / "entry", []
    subprocess.run([sys.executable, "-c", KILLED_BUILD, folder])
    assert (folder / "half").exists()

    def build():
        builds.append(folder.mkdir())
        time.sleep(0.1)
        (folder / "whole").touch()

    with ThreadPoolExecutor(8) as threads:
        assert all(threads.map(lambda _: (make_once(folder, build) / "whole").exists(), range(8)))
    assert len(builds) == 1
    assert not (folder / "half").exists()
