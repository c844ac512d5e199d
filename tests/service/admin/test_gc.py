"""`farm gc` on real runs, and on a cache laid out by the code that builds it."""

import os
import random
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from orchestrator.config.settings import load_config
from orchestrator.environments.cache import READY, CachePruner, exclusive, make_once
from orchestrator.model.job import Status
from orchestrator.model.records import RunKind
from orchestrator.service.admin.storage import Retention, collect_garbage
from orchestrator.service.farm import open_farm
from orchestrator.store import runs
from tests.support.farm import eventually
from tests.support.nights import Nights

LONG_AGO = time.time() - 30 * 86400


def column(farm, query):
    with closing(sqlite3.connect(farm.home / "farm.db")) as connection:
        return {row[0] for row in connection.execute(query)}


def test_old_runs_go_but_baselines_and_open_findings_stay(farm, night):
    padding = random.Random(1).randbytes(2_000_000).hex()
    night("stale-branch", "2020-01-01", "--branch", "topic", padding=padding, test_a="passed", test_gone="skipped")
    night("ordinary", "2020-01-02", test_a="passed")
    night("baseline", "2020-01-03", test_a="passed")
    for label, day in (("first", 4), ("between", 5), ("newest", 6)):
        night(label, f"2020-01-0{day}", test_a="skipped")
    findings = farm.document("audit", expect=1)["findings"]
    size = (farm.home / "farm.db").stat().st_size

    planned = farm.document("gc", "--dry-run")
    assert len(column(farm, "SELECT id FROM runs")) == 6
    done = farm.document("gc")
    assert (done["runs"], done["spared_runs"]) == (planned["runs"], planned["spared_runs"]) == ([1, 2, 5], [3, 4, 6])
    assert farm.document("audit", expect=1)["findings"] == findings
    assert column(farm, "SELECT node_id FROM tests") == {"tests/test_it.py::test_a"}
    assert column(farm, "SELECT reason FROM remarks") == {"reason of first", "reason of newest"}
    assert (farm.home / "farm.db").stat().st_size < size - 2_000_000 < size - done["database_freed"] + 10**6

    night("next", "2020-01-07", test_a="skipped")
    (still_open,) = [each for each in farm.document("audit", expect=1)["findings"] if each["rule"] == "new-skip"]
    assert still_open["evidence"]["baseline_run"] == findings[0]["evidence"]["baseline_run"]


def test_the_newest_run_stays_although_its_job_never_ran(tmp_path):
    nights = Nights(tmp_path)
    for day in (1, 2):
        nights.add({"x": "passed"}, day=day)
    for day in (3, 4):
        nights.add({}, day=day, status=Status.NOT_RUN)
    harvest = collect_garbage(nights.farm, Retention(timedelta(0), timedelta(0)), datetime.now(UTC), dry_run=True)
    assert 3 in harvest.runs and {2, 4} <= set(harvest.spared_runs)


@pytest.mark.long
def test_what_running_and_resumable_runs_use_is_spared(farm, monkeypatch):
    farm.variables.pop("FARM_CACHE", None)
    monkeypatch.delenv("FARM_CACHE", raising=False)
    monkeypatch.setenv("FARM_HOME", str(farm.home))
    monkeypatch.chdir(farm.folder)
    here, sources = open_farm(load_config()), farm.home / "cache" / "sources"

    def prune_next_month(run_days):
        keep = Retention(timedelta(days=run_days), timedelta(days=14))
        return collect_garbage(here, keep, datetime.now(UTC) + timedelta(days=30), dry_run=False)

    farm.write_suite("def test_a(): pass")
    farm.run_sample()
    (finished,) = sources.iterdir()
    started, go = farm.folder / "started", farm.folder / "go"
    farm.write_suite(f"""
        import pathlib, time
        def test_a():
            pathlib.Path({str(started)!r}).touch()
            while not pathlib.Path({str(go)!r}).exists(): time.sleep(0.05)
    """)
    running = farm.spawn("run", *farm.sample_choices)
    try:
        eventually(started.exists)
        harvest = prune_next_month(run_days=0)
    finally:
        running.terminate()
        running.communicate(timeout=120)
    assert (harvest.runs, harvest.errors) == ([], [])
    assert [(item.kind, item.name) for item in harvest.removed] == [("source", finished.name)]

    with here.database.write() as connection:
        scratch = runs.add_run(connection, RunKind.SCRATCH, None, "main")
    harvest = prune_next_month(run_days=90)
    assert (harvest.runs, harvest.removed) == ([scratch.id], [])
    go.touch()
    farm.command("resume")
    prune_next_month(run_days=90)
    assert list(sources.iterdir()) == []
    here.database.close()


def prefix(cache, name, *, made_from=None, old=True):
    folder = cache / "prefixes" / name
    make_once(folder, folder.mkdir)
    if made_from:
        (folder / "pyvenv.cfg").write_text(f"home = {made_from}/bin\n")
    if old:
        os.utime(folder / READY, (LONG_AGO, LONG_AGO))
    return folder


def test_prefixes_go_by_last_use_and_keep_their_python(tmp_path):
    held_python, free_python = prefix(tmp_path, "python-1"), prefix(tmp_path, "python-2")
    prefix(tmp_path, "wanted", made_from=held_python)
    prefix(tmp_path, "unused", made_from=free_python)
    prefix(tmp_path, "recent", old=False)
    with exclusive(prefix(tmp_path, "building")):
        for dry_run in (True, False):
            pruner = CachePruner(tmp_path, time.time() - 86400, dry_run)
            assert [item.name for item in pruner.prefixes({"wanted"})] == ["unused", "python-2"]
    left = {entry.name for entry in tmp_path.glob("**/*") if entry.is_dir()}
    assert left == {"prefixes", "python-1", "wanted", "recent", "building"}


def test_package_caches_wait_for_builds(farm):
    cache = farm.folder / "shared-cache"
    farm.variables["FARM_CACHE"] = str(cache)
    old, new = farm.write("shared-cache/uv/CACHEDIR.TAG", "x" * 5000), farm.write("shared-cache/conda/pkgs", "")
    os.utime(old, (LONG_AGO, LONG_AGO))
    with exclusive(cache / "prefixes" / "building"):
        assert "A build is under way" in farm.command("gc").stdout
    assert old.exists()
    assert "5.0 kB" in farm.command("gc").stdout
    assert (old.parent.exists(), new.exists()) == (False, True)
    assert "--run-days" in farm.command("gc", "--run-days", "-1", expect=2).stderr


def test_a_host_that_is_down_is_reported(farm):
    farm.variables["FARM_CACHE"] = str(farm.write("cache/images/layer.lock", "").parent.parent)
    farm.write("farm.toml", f'[[host]]\nname = "gpu-1"\nurl = "unix://{farm.folder}/none.sock"')
    assert "host gpu-1" in farm.command("gc", expect=3).stderr
