"""Uploading, accepting and receiving."""

import io
import json
import zipfile

import pytest

from orchestrator.service.remote.bundle import write_bundle
from tests.support.dashboard import BEARER, FACTS, Stocked, report

TEST = "t.py::test_a"


def upload(client, content, name="report.json", **fields):
    files = {"report": (name, content), "facts": ("f.json", json.dumps(FACTS))}
    return client.post("/api/imports", files=files, data={"suite": "lib", "env": "ci"} | fields, headers=BEARER)


def parcel_of(stocked, run, label=None):
    file = io.BytesIO()
    write_bundle(stocked.farm, run, file, label=label, branch=None)
    return file.getvalue()


def push(client, parcel):
    return client.post("/api/pushes", files={"parcel": parcel}, headers=BEARER)


def test_upload_then_accept(stocked):
    client = stocked.client()
    first = upload(client, report({TEST: "passed"}), "../../up.json", label="one").json()
    assert first["changed"] and first["jobs"][0]["facts"] == FACTS
    assert client.get("/api/jobs/1").json()["files"][0]["name"] == "up.json"
    assert not upload(client, report({TEST: "passed"}), label="one").json()["changed"]
    upload(client, report({TEST: "dropped"}))
    (problem,) = client.get("/api/overview").json()["problems"]
    accept = f"/api/findings/{problem['key']}/accept"
    assert client.post(accept, json={"why": " "}, headers=BEARER).status_code == 400
    assert client.post(accept, json={"why": "meant", "by": "CI"}, headers=BEARER).status_code == 200
    assert client.get("/api/overview").json()["problems"] == []
    assert "by CI" in client.get("/runs/2").text


def test_bad_writes_name_the_cause_and_store_nothing(stocked):
    client = stocked.client()
    for response, cause in [
        (upload(client, "not a report"), "report/report.json"),
        (upload(client, report({TEST: "passed"}), label="12"), "label"),
        (upload(client, report({TEST: "passed"}), time="yesterday"), "time"),
        (push(client, b"not a zip"), "bundle"),
        (client.post("/api/runs", json={"mode": "floppy"}, headers=BEARER), "floppy"),
        (client.post("/api/runs", json={"backend": "dokcer"}, headers=BEARER), "did you mean docker"),
        (client.post("/api/runs", json={"backend": "docker", "python": "p", "env": "e"}, headers=BEARER), "go with"),
        (client.post("/api/runs", json={"suite": "none"}, headers=BEARER), "none"),
        (client.post("/api/runs", json={"suite": "a\0.toml"}, headers=BEARER), "NUL"),
        (client.post("/api/runs", json={"suite": "~no-such-user/a.toml"}, headers=BEARER), "~no-such-user"),
        (client.post("/api/runs", json={"with": "~no-such-user/a.whl"}, headers=BEARER), "~no-such-user"),
        (client.post("/api/runs", json={"suite": "x" * 400}, headers=BEARER), "xxx"),
        (client.post("/api/runs/9/cancel", headers=BEARER), "no run 9"),
    ]:
        assert response.is_client_error and cause in response.json()["detail"], response.text
    assert client.get("/api/runs").json()["runs"] == []


@pytest.mark.parametrize("label", ["night", None])
def test_a_push_is_whole_and_repeatable(stocked, tmp_path_factory, label):
    here, there = stocked.client(), Stocked(tmp_path_factory.mktemp("server")).client()
    run = stocked.add(label, {TEST: "failed", "t.py::test_b": "needs 2 GPUs"}).run
    assert [push(there, parcel_of(stocked, run)).json()["changed"] for _ in range(2)] == [True, False]
    if label:
        stocked.add(label, {"t.py::test_c": "passed"})
        assert push(there, parcel_of(stocked, run)).json()["changed"]
    for path in ("/api/runs", "/api/runs/1/findings", "/api/jobs/1/files/1"):
        assert there.get(path).json() == here.get(path).json()
    assert there.get("/api/runs/1?tests=1").json()["jobs"] == here.get("/api/runs/1?tests=1").json()["jobs"]


def test_a_push_neither_overwrites_nor_half_arrives(stocked, tmp_path_factory):
    server = Stocked(tmp_path_factory.mktemp("server"))
    server.add("night", {TEST: "passed"})
    client, run = server.client(), stocked.add("night", {TEST: "failed"}).run
    assert "has that label" in push(client, parcel_of(stocked, run)).json()["detail"]
    cut = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(parcel_of(stocked, run, "other"))) as whole, zipfile.ZipFile(cut, "w") as part:
        for member in ("run.json", "jobs/1.json"):
            part.writestr(member, whole.read(member))
    assert "lacks" in push(client, cut.getvalue()).json()["detail"]
    assert [run["counts"] for run in client.get("/api/runs").json()["runs"]] == [{"passed": 1}]
