"""Takes each release from the repository's history, and plays the scenario with it and with today's code."""

import contextlib
import shutil
import subprocess
import sys
import threading
from datetime import UTC, datetime
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.releases.history import write_history
from tests.releases.replay import Replay
from tests.support.engines import require
from tests.support.farm import Farm, inherited_variables
from tests.support.fork_server import ForkServer
from tests.support.receiver import Receiver

RELEASES = {
    "0.1.0": "16470f2e119082824619a1d320e0c54859cd8eeb",
}
ROOT = Path(__file__).parents[2]


@pytest.fixture(scope="session", params=RELEASES)
def release(request, tmp_path_factory):
    """A class like `Farm`, which drives the released code."""
    commit, code = RELEASES[request.param], tmp_path_factory.mktemp("release")
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    require(archive.returncode == 0, f"the released commit {commit} in this clone; try `git fetch --unshallow`")
    subprocess.run(["tar", "--extract"], cwd=code, input=archive.stdout, check=True)
    # Python looks for modules beside a script first.
    (code / "farm").write_text(f"#!{sys.executable}\nfrom orchestrator.cli.main import main\nmain()\n")
    (code / "farm").chmod(0o755)

    class ReleasedFarm(Farm):
        program, forks = str(code / "farm"), ForkServer(inherited_variables(), code)
        plugin_variables = (("PYTHONPATH", str(code)), ("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1"))

    with contextlib.closing(ReleasedFarm.forks):
        yield ReleasedFarm


@pytest.fixture(scope="session")
def played(release, tmp_path_factory):
    """Both replays start from what the release wrote, in the same place, so even paths must agree."""
    folder = tmp_path_factory.mktemp("played") / "project"
    saved = folder.with_name("saved")
    replays = []
    with Receiver() as receiver:
        threading.Thread(target=receiver.serve_forever, daemon=True).start()
        write_history(release(folder), receiver)
        written = datetime.now(UTC)
        shutil.move(folder, saved)
        for code in (release, Farm):
            shutil.copytree(saved, folder, symlinks=True)
            replays.append(Replay(code(folder), release, receiver).play())
            shutil.move(folder, folder.with_name(code.__name__))
        receiver.shutdown()
    return SimpleNamespace(then=replays[0], now=replays[1], written=written)
