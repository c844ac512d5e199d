"""The token, raw output, host names and limits."""

import re

import pytest

from dashboard import guard
from tests.support.dashboard import BEARER, SECRET, TOKEN, Stocked, report

TEST = "t.py::test_a"
RAW = ["/api/jobs/1/log", "/api/jobs/1/files/1", "/api/runs/1?tests=true"]
OPEN = ["/", "/runs/1", "/jobs/1", "/api/jobs/1", "/api/runs/1", "/api/runs/1/findings", "/api/tests", "/api/compare"]
HISTORY = f"/history?suite=lib&id={TEST}"


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    stocked = Stocked(tmp_path_factory.mktemp("access"))
    stocked.add(None, {TEST: "failed"})
    return stocked


@pytest.mark.parametrize(
    ("token", "given", "status"),
    [
        (TOKEN, "", 401),
        (TOKEN, "Bearer é", 401),
        (TOKEN, f"Basic {TOKEN}", 401),
        (None, "Bearer None", 403),
        ("", "Bearer ", 403),
    ],
)
def test_every_write_needs_the_token(filled, token, given, status):
    client = filled.client(token)
    writes = [path for path, methods in client.get("/openapi.json").json()["paths"].items() if set(methods) - {"get"}]
    assert len(writes) >= 5
    for path in writes:
        response = client.post(re.sub(r"\{.*?\}", "1", path), content=b"{", headers={"Authorization": given.encode()})
        assert response.status_code == status and "FARM_TOKEN" in response.json()["detail"]


@pytest.mark.parametrize(
    ("access", "headers"),
    [
        ({"on_loopback": False}, {}),
        ({}, {"X-Forwarded-For": "192.0.2.1"}),
        ({"allowed_hosts": frozenset({"farm.example.com"})}, {}),
        ({"public_host": "farm.example.com"}, {"Host": "farm.example.com"}),
    ],
)
def test_off_loopback_raw_output_needs_the_token(filled, access, headers):
    client = filled.client(**access)
    for path in RAW:
        assert client.get(path, headers=headers).status_code == 401
        assert client.get(path, headers=headers | BEARER).status_code == 200
    for path in [*OPEN, HISTORY, f"/api{HISTORY}"]:
        response = client.get(path, headers=headers)
        assert response.status_code == 200 and "hunter2" not in response.text
    assert SECRET in client.get(f"/api{HISTORY}", headers=headers | BEARER).json()["result"]["traceback"]


def test_on_loopback_a_report_is_a_download_byte_for_byte(filled):
    client = filled.client(None)
    response = client.get("/api/jobs/1/files/1")
    assert response.text == report({TEST: "failed"})
    assert response.headers["content-disposition"].startswith("attachment")
    assert "hunter2" in client.get(HISTORY).text


@pytest.mark.parametrize(
    ("host", "access", "status"),
    [
        ("localhost:9000", {}, 200),
        ("[::1]:8000", {}, 200),
        ("rebound.example.com", {}, 403),
        ("127.0.0.1.example.com", {}, 403),
        ("[", {}, 403),
        ("Farm.example.com:443", {"allowed_hosts": frozenset({"farm.example.com"})}, 200),
        ("gpu-box.example.com", {"on_loopback": False}, 200),
        ("rebound.example.com", {"on_loopback": False, "allowed_hosts": frozenset({"localhost"})}, 403),
        ("127.0.0.1:8000", {"on_loopback": False, "allowed_hosts": frozenset({"localhost"})}, 200),
    ],
)
def test_only_known_names_are_answered(filled, host, access, status):
    assert filled.client(**access).get("/api/runs", headers={"Host": host}).status_code == status


def test_other_sites_get_no_permissions(filled):
    client, origin = filled.client(), {"Origin": "https://example.com", "Access-Control-Request-Method": "POST"}
    for response in (client.get("/", headers=origin), client.options("/api/runs", headers=origin), client.get("/no")):
        assert not [name for name in response.headers if name.startswith(("access-control", "set-cookie"))]
        assert "default-src 'none'" in response.headers["content-security-policy"]


@pytest.mark.parametrize("announced", [True, False])
def test_an_upload_past_the_limit_is_refused(filled, monkeypatch, announced):
    monkeypatch.setitem(guard.UPLOAD_BYTES, "/api/imports", 1000)
    body = b'--b\r\nContent-Disposition: form-data; name="report"; filename="r"\r\n\r\n' + b"x" * 1000
    headers = BEARER | {"Content-Type": "multipart/form-data; boundary=b"}
    response = filled.client().post("/api/imports", content=body if announced else iter([body]), headers=headers)
    assert response.status_code == 413
