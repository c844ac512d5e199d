"""A damaged report gives results or a clean refusal, never a traceback."""

import gzip
import json
import os
import random
import shutil

import pytest

from orchestrator.ingest.reports import read_reports
from orchestrator.model.errors import BadInput
from tests.support.reports import FORMATS

ROUNDS = int(os.environ.get("FARM_MUTATIONS", "100"))
SPLINTERS = [
    b"\0",
    b"\xff",
    b"\n",
    b"\r",
    b'"',
    b"[",
    b"]",
    b"::",
    b" - ",
    b"\\ud800",
    b"9" * 5000,
    b"0",
    b"#x00",
    b"<",
]
VALUES = [None, True, -1, 1e308, float("nan"), 10**30, "", "\ud800\0", "failed", "skipped", [], [1], {}, {"a": 1}]


def damaged_bytes(content, rng):
    for _ in range(rng.randint(1, 4)):
        start = rng.randrange(len(content) + 1)
        end = start + rng.choice([0, 1, 1, 8, 200])
        source = rng.randrange(len(content) + 1)
        patch = rng.choice([b"", rng.choice(SPLINTERS), rng.randbytes(1), content[source : source + 80]])
        content = content[:start] + patch + content[end:]
    return content


def damaged_values(value, rng):
    if rng.random() < 0.002:
        return rng.choice(VALUES)
    if isinstance(value, dict):
        return {key: damaged_values(item, rng) for key, item in value.items() if rng.random() > 0.002}
    return [damaged_values(item, rng) for item in value] if isinstance(value, list) else value


def assert_results_or_refusal(path, content):
    path.write_bytes(content)
    try:
        account = read_reports(path).account
    except BadInput as error:
        assert str(error).startswith(f"{path}: ")
        assert str(error).isprintable()
        return
    assert len({result.id for result in account.results}) == len(account.results)
    stored = json.dumps([account.results, account.problems], ensure_ascii=False, allow_nan=False).encode()
    assert b"\\u0000" not in stored.replace(b"\\\\", b"")


@pytest.mark.parametrize("run", ["serial_run", "xdist_run"])
@pytest.mark.parametrize("name", FORMATS)
def test_damaged_bytes(request, tmp_path, run, name):
    content, rng = (request.getfixturevalue(run) / name).read_bytes(), random.Random(name)
    for _ in range(ROUNDS):
        assert_results_or_refusal(tmp_path / name, damaged_bytes(content, rng))


def test_damaged_json_values(serial_run, tmp_path):
    report, rng = json.loads((serial_run / "report.json").read_text()), random.Random(1)
    for _ in range(ROUNDS):
        assert_results_or_refusal(tmp_path / "report", json.dumps(damaged_values(report, rng)).encode())


@pytest.mark.parametrize("kind", ["zip", "tar", "gzip"])
def test_damaged_archives(serial_run, tmp_path, kind):
    content, rng = gzip.compress((serial_run / "report.xml").read_bytes()), random.Random(kind)
    if kind != "gzip":
        shutil.make_archive(tmp_path / "whole", kind, serial_run, "report.xml")
        content = (tmp_path / f"whole.{kind}").read_bytes()
    for _ in range(ROUNDS):
        assert_results_or_refusal(tmp_path / "archive", damaged_bytes(content, rng))
