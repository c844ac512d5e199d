"""Run the real payload on a small suite, as a backend would."""

import os
import subprocess
import textwrap
import time

from orchestrator.ingest.journal import JournalReader
from orchestrator.payload.order import SOURCE_FOLDER, Order
from orchestrator.payload.staging import ENTRY, stage
from tests.support.interpreter import PYTHON

PATIENCE = 180


def write_files(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(textwrap.dedent(text), encoding="utf-8")


def start_job(folder, files, *, python=PYTHON, variables=None, flags=(), **order):
    write_files(folder / SOURCE_FOLDER, files)
    stage(folder, Order(**{"workers": 0, **order}))
    env = {name: value for name, value in os.environ.items() if not name.startswith(("PYTEST_", "CUDA_"))}
    with (folder / "journal.jsonl").open("wb") as journal:
        return subprocess.Popen(
            [str(python), str(folder / ENTRY), *flags],
            stdin=subprocess.PIPE,
            stdout=journal,
            stderr=journal,
            env=env | (variables or {}),
        )


def finish_job(folder, process):
    with process:
        try:
            status = process.wait(PATIENCE)
        finally:
            process.terminate()
    journal = JournalReader(folder / "journal.jsonl").finish()
    assert status == 0, journal.log
    return journal


def run_job(folder, files, **options):
    return finish_job(folder, start_job(folder, files, **options))


def results(journal):
    """By the id's part after the file, or by the whole id of a module."""
    return {result.id.split("::", 1)[-1]: result for result in journal.account.results}


def outcomes(journal):
    return {name: str(result.outcome) for name, result in results(journal).items()}


def wait_until(condition):
    deadline = time.monotonic() + PATIENCE
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)
