"""`farm run` on a real Slurm."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests.support.engines import require
from tests.support.farm import eventually

pytestmark = pytest.mark.slurm


def variants(count):
    return "".join(f'[variants.v{n}.env]\nVARIANT = "{n}"\n' for n in range(count))


def all_variants(count):
    return "--variant", ",".join(f"v{n}" for n in range(count))


@pytest.mark.indexes
def test_the_toolkit_suite_runs_in_prefixes_and_on_the_site_s_toolkit(farm, shared_cache):
    # In the cache, other tests' prefixes serve here too.
    farm.shared, farm.variables["FARM_CACHE"] = Path(shared_cache), shared_cache
    farm.configure()
    choices = ("--suite", "toolkit", "--no-gpu")
    (conda,) = farm.document("build", *choices, "--mode", "conda")["builds"]
    built, site = farm.shared / "prefixes" / conda["lock"], farm.folder / "site-cuda"
    site.mkdir()
    (site / "lib64").symlink_to(next(built.glob("targets/*/lib")))
    (site / "include").symlink_to(next(built.glob("targets/*/include")))
    (site / "nvvm").symlink_to(built / "nvvm")
    farm.configure(f"""
        setup = ['module() {{ export CUDA_HOME={site} LD_LIBRARY_PATH={site}/lib64; }}']
        [slurm.toolkit]
        13 = ["module load cuda/13.0"]
    """)
    jobs = farm.document("run", *choices, "--mode", "wheel,conda,system")["jobs"]
    routes = {job["environment"].partition("/")[0]: job["facts"]["libraries"]["nvrtc"]["found_via"] for job in jobs}
    assert routes == {"wheel": "site-packages", "conda": "conda", "system": "system-search"}
    assert all(job["status"] == "complete" and job["counts"]["passed"] > 3 for job in jobs)
    assert farm.leftovers == []
    custom, other = farm.document("plan", *choices, "--mode", "custom,wheel")["jobs"]
    assert (custom["runnable"], other["runnable"]) == (False, True) and "[slurm] container" in custom["detail"]


def test_a_job_gets_its_resources_and_its_text_from_farm_toml(farm, slurm_cluster):
    require(shutil.which("gcc"), "gcc")
    driver = Path(__file__).parents[2] / "support/fake_libcuda.c"
    subprocess.run(["gcc", "-shared", "-fPIC", "-o", farm.folder / "libcuda.so.1", driver], check=True)
    farm.configure(f"""
        partition = "urgent"
        account = "a b; $(touch owned)"
        constraint = "fast"
        time_limit = "0:30:00"
        memory = "1G"
        cores = 2
        options = ["--nice=7"]
        setup = ["export LD_LIBRARY_PATH={farm.folder} FAKE_GPU_LOST=/nowhere", "cd /"]
    """)
    secret = "it's $(secret)\n`two` lines"
    farm.variables |= {
        "TOKEN": secret,
        "CUDA_VISIBLE_DEVICES": "0",
        "SQUEUE_PARTITION": "main",
        "SBATCH_JOB_NAME": "other",
    }
    tests = f"""
        import os, pathlib

        def test_it():
            assert os.environ["CUDA_VISIBLE_DEVICES"] == "2"
            assert os.environ["TOKEN"] == {secret!r}
            assert "(secret)" not in pathlib.Path("../job.sh").read_text()
            assert "SQUEUE_PARTITION" not in os.environ
            assert pathlib.Path("..").stat().st_mode & 0o77 == 0
    """
    farm.write_suite(tests, "")
    suite = farm.folder / "sample.toml"
    suite.write_text(suite.read_text().replace("gpus = 0", 'gpus = 1\npass_env = ["TOKEN", "CUDA_VISIBLE_DEVICES"]'))
    farm.run_sample("--gpu", "l4")
    assert farm.outcomes() == {"test_it": "passed"}
    submitted = slurm_cluster.jobs("%P|%a|%f|%l|%m|%c|%y|%b", states="all")
    assert "urgent|a b; $(touch owned)|fast|30:00|1G|2|7|gres:gpu:l4:1" in submitted


def test_a_job_does_not_land_on_a_node_whose_features_name_another_driver(farm, slurm_cluster):
    farm.configure('driver = "580"')
    farm.write_suite("def test_it(): pass")
    farm.write("sample.toml", (farm.folder / "sample.toml").read_text().replace("gpus = 0", "gpus = 1"))
    update = ("scontrol", "update", "NodeName=node")
    slurm_cluster.command(*update, "AvailableFeatures=fast,driver_535")
    try:
        farm.run_sample(expect=3)
    finally:
        slurm_cluster.command(*update, "ActiveFeatures=fast")
        slurm_cluster.command(*update, "AvailableFeatures=fast")
    assert "node configuration is not available" in farm.only_job()["detail"]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('partition = "mian"', "sbatch refused the job: invalid partition specified: mian"),
        ('time_limit = "2-0"', "Slurm would never start it (Partition"),
        ("setup = [\"module load 'no such'\"]", "The set-up command `module load 'no such'` failed"),
    ],
    ids=["refused", "hopeless", "set-up"],
)
def test_a_job_that_cannot_start_says_why_in_one_line(farm, slurm_cluster, settings, words):
    farm.configure(settings)
    farm.write_suite("def test_it(): pass")
    farm.run_sample(expect=3)
    detail = farm.only_job()["detail"]
    assert words in detail and "\n" not in detail
    assert (farm.calls("sbatch"), farm.leftovers, slurm_cluster.jobs()) == (1, [], [])


def test_jobs_wait_for_room_under_a_limit_on_submitted_jobs(farm):
    # Limits need accounting and its database, so the refusal is played back.
    refusal = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    farm.wrap("sbatch", f"[ -e {farm.folder}/go ] || {{ {refusal}; }}")
    farm.write_suite("def test_it(): pass", f"workers = 0\n{variants(2)}")
    process = farm.spawn("run", *farm.sample_choices, *all_variants(2))
    eventually(lambda: farm.calls("sbatch") > 3)
    farm.open_gate()
    farm.finish(process, 0)
    assert [job["counts"] for job in farm.document("show")["jobs"]] == [{"passed": 1}] * 2


# Stands in for the payload, whose 200 starts of pytest would take minutes. FARM_REAL_BURST=1 leaves it out.
QUICK_PAYLOAD = """#!/bin/sh
[ "$1" = run_job.py ] || exec {python} "$@"
echo "$SLURM_JOB_NAME" >> {began}
echo '{{"kind":"journal","format":1,"started":0}}
{{"kind":"collected","ids":["tests/test_sample.py::test_it"]}}
{{"kind":"result","id":"tests/test_sample.py::test_it","outcome":"passed"}}
{{"kind":"end","stopped":false}}'
"""


def test_a_burst_is_accounted_for_once_and_polled_in_batches(farm):
    count, poll_seconds, began = 200, 2, farm.folder / "began"
    farm.configure(poll_seconds=poll_seconds)
    test = f"import os\ndef test_it(): print(os.environ['SLURM_JOB_NAME'], file=open({str(began)!r}, 'a'), flush=True)"
    farm.write_suite(test, f'workers = 0\n[env]\nPYTEST_DISABLE_PLUGIN_AUTOLOAD = "1"\n{variants(count)}')
    quick = farm.write("quick/python", QUICK_PAYLOAD.format(python=sys.executable, began=began))
    quick.chmod(0o755)
    python = sys.executable if os.environ.get("FARM_REAL_BURST") else quick
    start = time.monotonic()
    choices = ("--suite=sample.toml", "--backend=slurm", f"--python={python}", "--env=burst")
    farm.command("run", *choices, *all_variants(count), timeout=1800)
    polls = (time.monotonic() - start) / poll_seconds
    jobs = farm.document("show")["jobs"]
    assert [(job["status"], job["counts"]) for job in jobs] == [("complete", {"passed": 1})] * count
    assert len(farm.began) == len(set(farm.began)) == farm.calls("sbatch") == count
    assert farm.calls("squeue") <= polls + 2
    assert (farm.calls("sacct"), farm.calls("scancel"), farm.leftovers) == (0, 0, [])


def test_each_shard_is_a_slurm_job_that_a_resume_adopts(farm):
    farm.write_gated()
    process = farm.spawn("run", *farm.sample_choices, "--shards", 2)
    eventually(lambda: "second" in farm.began or process.poll() is not None)
    eventually(lambda: any(job["counts"] for job in farm.document("show")["jobs"]))
    process.kill()
    process.communicate()
    farm.open_gate()
    (job,) = farm.document("resume")["jobs"]
    assert (job["status"], job["counts"]) == ("complete", {"passed": 2})
    assert (sorted(it["shard"] for it in job["attempts"]), sorted(farm.began)) == ([1, 2], ["first", "second"])
    assert (farm.calls("sbatch"), farm.leftovers) == (2, [])
