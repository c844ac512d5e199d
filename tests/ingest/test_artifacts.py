"""Archives, folders, shards and facts files."""

import gzip
import io
import json
import shutil
import zipfile

import pytest

from orchestrator.ingest import text
from orchestrator.ingest.merge import merge_results
from orchestrator.ingest.reports import read_facts, read_reports
from orchestrator.model.errors import BadInput
from orchestrator.model.results import Outcome, Result
from tests.support.reports import FORMATS, refusal, results_of

FACTS = {"os": "linux", "arch": "x86_64", "python": "3.12.3", "gpus": [{"name": "NVIDIA L4"}], "driver": "580.1"}


def zipped(members):
    archive = io.BytesIO()
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in members.items():
            file.writestr(name, content)
    return archive.getvalue()


def written(folder, content, name="input"):
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


@pytest.mark.parametrize("name", FORMATS)
def test_gzip_is_told_by_content_and_kept_unpacked(serial_run, tmp_path, name):
    content = (serial_run / name).read_bytes()
    imported = read_reports(written(tmp_path, gzip.compress(content), "a.gz"))
    assert [(report.name, report.content) for report in imported.reports] == [("a", content)]
    assert imported.account == read_reports(serial_run / name).account


def test_artifact_with_clutter_nesting_and_facts(serial_run, tmp_path):
    members = {
        "out/inner.zip": zipped({"junit.xml.gz": gzip.compress((serial_run / "report.xml").read_bytes())}),
        "out/machine.json": json.dumps(FACTS),
        "__MACOSX/out/._inner.zip": b"PK\x03\x04",
        "coverage.xml": "<?xml version='1.0'?><coverage/>",
        "gtest.xml": "<testsuite name='A'><testcase classname='A' name='b' status='run'/></testsuite>",
        "package.json": '{"name": "x"}',
        "core.dump": bytes(1000),
        "empty.txt": "",
    }
    imported = read_reports(written(tmp_path, zipped(members)))
    assert [report.name for report in imported.reports] == ["out/inner.zip/junit.xml"]
    assert imported.account == read_reports(serial_run / "report.xml").account
    assert imported.facts == FACTS


def test_tar_reads_like_its_folder(serial_run, tmp_path):
    shutil.make_archive(tmp_path / "artifact", "gztar", serial_run)
    assert results_of(tmp_path / "artifact.tar.gz") == results_of(serial_run)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("share", [0.1, 0.5, 0.98])
def test_cut_report_refuses_the_whole(serial_run, tmp_path, name, share):
    content = (serial_run / name).read_bytes()
    members = {"good.xml": (serial_run / "report.xml").read_bytes(), "bad": content[: int(len(content) * share)]}
    message = refusal(written(tmp_path, zipped(members)))
    assert ": bad: " in message
    assert "cut short" in message


@pytest.mark.parametrize(
    "content, cause",
    [
        ("", "empty"),
        ("hello", "not a pytest"),
        (b"\x89PNG\0\0", "binary"),
        (gzip.compress(b"hello" * 100)[:-9], "cut short"),
        (zipped({"a": "b"})[:-30], "cut short"),
        (zipped({"notes.txt": "hello"}), "holds no pytest"),
        ('{"created": 1.5, "duration": 1, "summary": {}}', "--json-report-summary"),
        ('{"exitcode": 0, "tests": [{"nodeid": 1}]}', "tests.0.nodeid"),
        ('{"exitcode": 0, "tests": ' + "[" * 1_000_000, "nested past"),
        ("<testsuite>" * 100, "nested past"),
        ('<?xml version="1.0"?><!DOCTYPE a [<!ENTITY e "e">]><testsuite name="pytest">&e;</testsuite>', "entities"),
        ('<testsuite name="a"><testcase classname="org.example.ATest" name="b"/></testsuite>', "another tool"),
        (zipped({"a": zipped({"b": zipped({"c": zipped({"d": zipped({"e": ""})})})})}), "4 layers"),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 25 else "content",
)
def test_refusal_names_the_cause(tmp_path, content, cause):
    assert cause in refusal(written(tmp_path, content))


def test_missing_file(tmp_path):
    assert "No such file" in refusal(tmp_path / "absent")


@pytest.mark.parametrize(
    "limit, cause",
    [("REPORT_BYTES", "one file"), ("UNPACKED_BYTES", "one import"), ("MEMBERS", "limit of 2 files")],
)
def test_limits(tmp_path, monkeypatch, limit, cause):
    monkeypatch.setattr(text, limit, 2)
    assert cause in refusal(written(tmp_path, zipped(dict.fromkeys("abc", "text"))))


@pytest.mark.parametrize(
    "weaker, stronger",
    [
        ("deselected", "skipped"),
        ("not-run", "passed"),
        ("skipped", "passed"),
        ("passed", "failed"),
        ("passed", "error"),
    ],
)
def test_merging_ignores_the_order_of_shards(weaker, stronger):
    weak, strong = [Result("a", Outcome(weaker))], [Result("a", Outcome(stronger))]
    assert merge_results(weak, strong) == merge_results(strong, weak) == strong


def test_shards_keep_the_facts_that_they_agree_on(serial_run, tmp_path):
    shutil.copy(serial_run / "report.xml", tmp_path)
    written(tmp_path, json.dumps(FACTS), "1.facts.json")
    written(tmp_path, json.dumps(FACTS | {"driver": "590.1"}), "2.facts.json")
    assert read_reports(tmp_path).facts == {key: value for key, value in FACTS.items() if key != "driver"}
    written(tmp_path, json.dumps(FACTS | {"os": "windows"}), "3.facts.json")
    assert "each environment by itself" in refusal(tmp_path)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_facts_tolerate_unknown_keys(tmp_path, encoding):
    assert read_facts(written(tmp_path, json.dumps(FACTS | {"later": 1}).encode(encoding))) == FACTS


@pytest.mark.parametrize(
    "content, cause",
    [
        ('{"gpus": [{"memory_mib": "much"}]}', "gpus.0.memory_mib"),
        ("[]", "the top level"),
        ('{"os": "lin', "cut short"),
        ('{"tests": []}', "not a facts file"),
        ('{"format": 2}', "upgrade"),
        ('{"os": "a\\u0000"}', "NUL"),
    ],
)
def test_bad_facts(tmp_path, content, cause):
    with pytest.raises(BadInput, match=f"input: .*{cause}"):
        read_facts(written(tmp_path, content))
