"""`farm serve`, `push` and `audit --baseline` as real processes."""

import socket

import httpx
import pytest

from tests.support.dashboard import BEARER, TOKEN, Stocked, serving
from tests.support.farm import Farm, eventually
from tests.support.interpreter import PYTHON

TEST = "tests/test_sample.py::test_a"


def test_a_port_in_use_is_one_line(farm):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        (line,) = farm.command("serve", "--port", taken.getsockname()[1], expect=2).stderr.splitlines()
    assert "already in use" in line


@pytest.mark.long
def test_a_pull_request_audits_against_the_server_and_pushes(farm, tmp_path_factory):
    team = Farm(tmp_path_factory.mktemp("team"))
    Stocked(team.folder).add("nightly", {TEST: "passed"}, suite="sample", env="local")
    team.variables["FARM_TOKEN"] = TOKEN
    farm.write_suite("import pytest\ndef test_a(): pytest.skip('later')")
    farm.run_sample("--branch", "pr")
    with serving(team) as address:
        findings = farm.document("audit", "--baseline", address, expect=1)["findings"]
        assert (findings[0]["rule"], findings[0]["evidence"]["baseline_run"]["label"]) == ("new-skip", "nightly")
        farm.command("audit", "--baseline", f"{address}/wrong", expect=2)
        farm.variables["FARM_TOKEN"] = "wrong"
        assert "FARM_TOKEN" in farm.command("push", address, expect=2).stderr
        farm.variables["FARM_TOKEN"] = TOKEN
        pushed = farm.document("push", address)
        with httpx.Client(trust_env=False, timeout=120) as client:
            assert "1 test that passed" in client.get(pushed["url"]).text
            assert "1 skipped" in client.get(f"{address}/api/jobs/2/log").text
    farm.command("audit", "--baseline", address, expect=3)


@pytest.mark.long
def test_runs_start_in_the_background_and_stop_with_the_server(farm):
    farm.write_suite("import time\ndef test_a(): pass\ndef test_b(): time.sleep(600)")
    farm.variables["FARM_TOKEN"] = TOKEN
    with (
        serving(farm) as address,
        httpx.Client(base_url=address, headers=BEARER, trust_env=False, timeout=120) as client,
    ):

        def start():
            response = client.post("/api/runs", json={"suite": "sample.toml", "python": PYTHON, "env": "here"})
            assert response.status_code == 202, response.text
            eventually(lambda: client.get(response.headers["location"]).json()["jobs"][0]["counts"].get("passed"))

        start()
        assert '<progress value="1" max="2"' in client.get("/runs/1").text
        assert client.get("/api/overview").json()["state"] == "running"
        assert client.post("/api/runs/1/cancel").json()["stopping"]
        eventually(lambda: client.get("/api/runs/1").json()["jobs"][0]["status"] == "cancelled")
        start()
    job = farm.only_job("2")
    assert "shut down" in job["detail"] and job["counts"] == {"passed": 1, "not-run": 1}
