"""`farm backup`, and the restore that docs/guides/operations.md shows."""

import re
import resource
import sqlite3
import subprocess
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.farm import COMMAND, eventually

MANUAL = Path(__file__).parents[3] / "docs/guides/operations.md"


@pytest.mark.long
def test_a_backup_taken_during_a_run_restores_as_documented(farm, night):
    night("stored", "2020-01-01", test_a="passed")
    started, go = farm.folder / "started", farm.folder / "go"
    farm.write_suite(f"""
        import pathlib, time
        def test_a():
            pathlib.Path({str(started)!r}).touch()
            while not pathlib.Path({str(go)!r}).exists(): time.sleep(0.05)
    """)
    running = farm.spawn("run", *farm.sample_choices, "--label", "under-way")
    try:
        eventually(started.exists)
        assert farm.command("backup", "backup.db").stdout == "backup.db\n"
    finally:
        go.touch()
        running.communicate(timeout=120)
    assert running.returncode == 0
    assert (farm.folder / "backup.db").stat().st_mode & 0o077 == 0
    night("later", "2020-01-02", test_a="passed")

    restore = re.search(r"## Restore\n.*?```sh\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)[1]
    subprocess.run(["sh", "-ec", restore], cwd=farm.folder, env=farm.variables, check=True)
    assert [run["label"] for run in farm.document("runs")["runs"]] == ["under-way", "stored"]
    assert farm.outcomes("stored") == {"test_a": "passed"}
    farm.command("resume", "under-way")
    with closing(sqlite3.connect(farm.home / "farm.db")) as connection:
        assert connection.execute("PRAGMA journal_mode").fetchone() == ("wal",)


def test_nothing_is_overwritten_and_no_half_is_left(farm, night):
    assert "no database" in farm.command("backup", "b.db", expect=2).stderr
    night("stored", "2020-01-01", test_a="passed")
    precious = farm.write("backups/precious.db", "keep me")
    assert "exists" in farm.command("backup", precious, expect=2).stderr
    for missing in ("nowhere/", "nowhere/b.db"):
        assert "nowhere" in farm.command("backup", missing, expect=2).stderr

    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (64 * 1024, 64 * 1024))

    cut_short = subprocess.run(
        [COMMAND, "backup", precious.parent], env=farm.variables, preexec_fn=little_room, capture_output=True, text=True
    )
    assert (cut_short.returncode, "can't copy" in cut_short.stderr) == (3, True)
    assert list(precious.parent.iterdir()) == [precious]

    made = farm.folder / farm.command("backup", "backups/").stdout.strip()
    assert sorted(precious.parent.iterdir()) == [made, precious]
    assert precious.read_text() == "keep me"
