"""The reader takes a journal in any pieces, and in any state of damage."""

import json
import random
import subprocess
import sys
from dataclasses import replace

import pytest

from orchestrator.ingest.journal import JournalReader
from orchestrator.model.results import Outcome, Result
from orchestrator.payload.events import EventTail
from tests.support.payload import run_job
from tests.support.payload_suites import MIXED


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    folder = tmp_path_factory.mktemp("job")
    return run_job(folder, MIXED), (folder / "journal.jsonl").read_bytes()


def read(tmp_path, data):
    (tmp_path / "journal").write_bytes(data)
    return JournalReader(tmp_path / "journal").finish()


def test_reading_in_pieces_gives_the_same_journal(tmp_path, whole):
    journal, data = whole
    reader = JournalReader(tmp_path / "journal")
    reader.advance()
    assert (reader.collected, reader.counts) == (None, {})
    with (tmp_path / "journal").open("wb", buffering=0) as file:
        for start in range(0, len(data), 97):
            file.write(data[start : start + 97])
            reader.advance()
    assert reader.collected == sum(reader.counts.values()) == len(journal.account.results)
    assert reader.finish() == journal
    assert data.isascii()


def test_the_events_alone_give_the_same_account(tmp_path, whole):
    journal, _ = whole
    kept = read(tmp_path, journal.events)
    # Outlines are stored apart, once for all the jobs that share them.
    account = replace(journal.account, outlines=[])
    assert (kept.account, kept.facts, kept.log, kept.reports) == (account, journal.facts, "", [])


def test_an_engines_output_is_log_text(tmp_path, whole):
    journal, data = whole
    noisy = read(tmp_path, b"srun: \xff\0 queued\n[1]\nno newline" + data.replace(b"\n", b"\r\n"))
    assert (noisy.account, noisy.reports) == (journal.account, journal.reports)
    assert "queued\n[1]\nno newline" in noisy.log


def test_a_job_that_never_started_says_what_the_engine_said(tmp_path):
    assert read(tmp_path, b"exec: python: not found\n").account.problems == [
        "The job wrote no journal: exec: python: not found"
    ]


def test_a_cut_journal_is_never_a_full_account(tmp_path, whole):
    _, data = whole
    for size in range(0, len(data) - 1, 211):
        cut = read(tmp_path, data[:size])
        assert cut.interrupted
        assert cut.account.problems


def test_no_damage_raises(tmp_path, whole):
    records = [json.loads(line) for line in whole[1].splitlines()]
    chance = random.Random(0)
    for _ in range(300):
        damaged = [dict(record) for record in records]
        for record in chance.sample(damaged, 4):
            record[chance.choice(list(record))] = chance.choice([None, 1e999, -1, "\udc80\0", [], [[1]], {"a": 1}])
        journal = read(tmp_path, "\n".join(json.dumps(record, separators=(",", ":")) for record in damaged).encode())
        ids = [result.id for result in journal.account.results]
        assert len(ids) == len(set(ids))
        assert b"\0" not in "".join([*ids, *journal.account.problems, journal.log]).encode()


def test_nulls_read_as_absent_and_later_kinds_and_fields_are_passed_over(tmp_path):
    """The first release wrote its empty fields, and a result again for each phase that decided it."""
    lines = [
        '{"kind":"journal","format":1,"started":1700000000}',
        '{"kind":"collected","ids":["a.py::t"]}',
        '{"kind":"result","id":"a.py::t","outcome":"passed","duration":0}',
        '{"kind":"result","id":"a.py::t","outcome":"error","reason":"a\\u0000","cause":null,"location":null,"new":1}',
        '{"kind":"new"}',
        '{"kind":"end","stopped":false}',
    ]
    (tmp_path / "journal").write_text("\n".join(lines))
    journal = JournalReader(tmp_path / "journal").finish()
    assert journal.account.results == [Result("a.py::t", Outcome.ERROR, "a\\x00")]
    assert (journal.account.problems, journal.log) == ([], "")


def test_events_are_read_whole_while_their_file_grows(tmp_path):
    path, count = tmp_path / "1.events", 20_000
    writing = f"""
import os
file = os.open({str(path)!r}, os.O_WRONLY | os.O_CREAT)
for n in range({count}):
    os.write(file, b'{{"kind":"start","id":"')
    os.write(file, b'%d"}}\\n' % n)
"""
    tail, events = EventTail(path), []
    with subprocess.Popen([sys.executable, "-c", writing]) as writer:
        while writer.poll() is None:
            events += tail.read()
    assert [event.id for event in events + tail.read()] == list(map(str, range(count)))
