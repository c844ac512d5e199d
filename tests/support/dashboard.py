"""A farm filled in this process, its application, and real servers."""

import contextlib
import json
import re
from datetime import UTC, datetime, timedelta

from fastapi.testclient import TestClient

from dashboard.access import Access, Site
from dashboard.app import create_app
from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.service.farm import open_farm
from orchestrator.service.remote.launcher import Launcher
from orchestrator.service.runs.imports import Destination, import_report

TOKEN = "open sesame"
BEARER = {"Authorization": f"Bearer {TOKEN}"}
SECRET = "password = 'hunter2'"
FACTS = {
    "os": "linux",
    "arch": "x86_64",
    "python": "3.12.3",
    "gpus": [{"name": "NVIDIA H100", "compute_capability": "9.0"}],
    "libraries": {"nvrtc": {"version": "13.0", "found_via": "conda"}, "nvvm": None},
    "packages": {"numpy": "2.0"},
}


def report(tests):
    """A JSON report. Each test has an outcome; any other text is the reason of a skip."""

    def entry(test, what):
        outcome = what if what in ("passed", "failed") else "skipped"
        call = {"outcome": outcome, "duration": 0.1}
        if outcome == "failed":
            call |= {"crash": {"path": "t.py", "lineno": 3, "message": "boom"}, "longrepr": f"{SECRET}\nE boom"}
        elif outcome == "skipped":
            call["longrepr"] = repr(("t.py", 7, f"Skipped: {what}"))
        passed = {"outcome": "passed", "duration": 0}
        return {"nodeid": test, "outcome": outcome, "setup": passed, "call": call, "teardown": passed}

    listed = [entry(*pair) for pair in tests.items()]
    summary = {"total": len(tests), "collected": len(tests)}
    return json.dumps({"exitcode": int("failed" in tests.values()), "root": "/x", "summary": summary, "tests": listed})


class Stocked:
    """Its home is the one that `tests.support.farm.Farm` uses in the same folder."""

    def __init__(self, folder):
        self.folder = folder
        self.farm = open_farm(Config(Settings(), folder, Home(folder / "home"), folder / "farm.toml"))

    def add(self, label, tests, *, suite="lib", env="wheel", days_ago=None, facts=FACTS, **options):
        (self.folder / "report.json").write_text(report(tests))
        (self.folder / "facts.json").write_text(json.dumps(facts))
        time = None if days_ago is None else datetime.now(UTC) - timedelta(days=days_ago)
        to = Destination(suite, env, label, time=time, **options)
        return import_report(self.farm, self.folder / "report.json", self.folder / "facts.json", to)

    def client(self, token=TOKEN, host="127.0.0.1", **access):
        site = Site(self.farm, Access(token, **access), Launcher(self.farm))
        return TestClient(create_app(site), base_url=f"http://{host}")


@contextlib.contextmanager
def serving(farm, command="serve", *words):
    """The address of the real command, which must then stop in good order."""
    process = farm.spawn(command, "--port", 0, *words)
    try:
        address = next((found[0] for line in process.stdout if (found := re.search(r"http://\S+", line))), None)
        assert address, process.stderr.read()
        yield address
    finally:
        process.terminate()
        _, stderr = process.communicate(timeout=120)
    assert (process.returncode, "Traceback" in stderr) == (0, False), stderr
