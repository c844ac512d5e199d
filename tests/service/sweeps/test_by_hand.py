"""`farm sweep`, and the messages that it sends to a real receiver."""

import pytest

from tests.support.farm import eventually
from tests.support.interpreter import PYTHON
from tests.support.receiver import PASSWORD

PASSING = "def test_a(): pass\ndef test_b(): pass\n"
SKIPPING = "import pytest\npytestmark = pytest.mark.skip('no <b>thing</b> for @everyone\\x1b[2J')\n" + PASSING


@pytest.mark.long
def test_a_problem_is_told_once_and_so_is_its_recovery(farm, configure, receiver):
    rows = "".join(f"[[sweep.row]]\npython = '{PYTHON}'\nenv = '{name}'\n" for name in ("one", "two"))
    configure(more=rows, urls=[receiver.url() + "?format=html"])
    farm.write_suite(PASSING)
    first = farm.document("sweep", "nightly")
    assert (first["kind"], first["branch"], len(first["jobs"])) == ("sweep", "main", 2)
    assert first["label"].startswith("nightly-2")
    assert receiver.messages == []

    farm.write_suite(SKIPPING)
    farm.command("sweep", "nightly", "--label", "broken", expect=1)
    farm.command("sweep", "nightly", expect=1)
    assert receiver.titles == ["Sweep nightly: 1 new problem"]
    body = receiver.messages[0]["message"].replace("&nbsp;", " ")
    assert "Run 2 (broken) on main: https://farm.example.com/runs/2" in body
    assert "sample in one, two" in body
    assert "no &lt;b&gt;thing" in body
    assert not any(unsafe in body for unsafe in ("<b>", "@everyone", "\x1b"))

    farm.write_suite(PASSING)
    farm.command("sweep", "nightly")
    assert receiver.titles[1:] == ["Sweep nightly: 1 recovered"]
    assert [message["type"] for message in receiver.messages] == ["failure", "success"]


@pytest.mark.long
def test_news_that_a_run_met_first_is_told_and_a_silenced_failure_is_no_recovery(farm, configure, receiver):
    configure()
    farm.write_suite(PASSING)
    farm.run_sample()
    farm.write_suite("def test_a(): assert 0\ndef test_b(): pass\n")
    farm.run_sample(expect=1)
    farm.command("sweep", "nightly", expect=1)
    farm.write_suite("import pytest\n@pytest.mark.skip('later')\n" + PASSING)
    farm.command("sweep", "nightly", expect=1)
    assert receiver.titles == ["Sweep nightly: 1 new problem"] * 2


def test_a_sweep_that_cannot_be_planned_is_told_and_shown(farm, configure, receiver):
    configure()
    assert "sample.toml" in farm.command("sweep", "nightly", expect=2).stderr
    assert farm.document("runs")["runs"] == []
    listing = farm.command("sweep", "--list").stdout
    assert "overdue" in listing
    assert "sample.toml" in listing
    assert "sample.toml" in receiver.messages[0]["message"]

    farm.write_suite("")
    farm.command("sweep", "nightly", expect=3)
    assert receiver.titles == ["Sweep nightly: couldn't start", "Sweep nightly: 1 incomplete job, 1 recovered"]
    assert not farm.document("sweep", "--list")["sweeps"][0]["overdue"]


def test_a_failed_delivery_is_reported_kept_and_never_repeated_to_others(farm, configure, receiver):
    configure(urls=[receiver.url("good"), receiver.url("bad"), "${HOOK}", f"nonsense://{PASSWORD}"])
    receiver.refusing = {"/bad"}
    done = farm.command("sweep", "nightly", expect=2)
    for complaint in ("urls[2] (JSON) didn't take", "urls[3] needs the variable HOOK", "urls[4] isn't a URL"):
        assert complaint in done.stderr
    listing = farm.command("sweep", "--list")
    assert "Not delivered yet: Sweep nightly: couldn't start" in listing.stdout
    assert PASSWORD not in done.stdout + done.stderr + listing.stdout + listing.stderr
    assert not any(PASSWORD.encode() in file.read_bytes() for file in farm.home.rglob("*") if file.is_file())

    receiver.refusing = set()
    farm.variables["HOOK"] = receiver.url("variable")
    configure(urls=["${HOOK}", receiver.url("bad"), receiver.url("good")])
    farm.command("sweep", "nightly", expect=2)
    assert sorted(message["path"] for message in receiver.messages) == sorted(["/good", "/bad", "/variable"] * 2)
    assert farm.document("sweep", "--list")["undelivered"] == []


@pytest.mark.long
def test_a_sweep_never_overlaps_itself_and_paths_start_at_its_file(farm, configure, receiver, tmp_path_factory):
    settings, started, go = configure(), farm.folder / "started", farm.folder / "go"
    farm.write_suite(f"""
        import pathlib, time
        def test_waits():
            pathlib.Path({str(started)!r}).touch()
            while not pathlib.Path({str(go)!r}).exists(): time.sleep(0.05)
    """)
    farm.folder = tmp_path_factory.mktemp("elsewhere")
    first = farm.spawn("sweep", "nightly", "--config", settings)
    try:
        eventually(started.exists)
        assert "still running" in farm.command("sweep", "nightly", "--config", settings, expect=3).stderr
    finally:
        go.touch()
        first.communicate(timeout=120)
    assert first.returncode == 0
    assert len(farm.document("runs")["runs"]) == 1
    assert receiver.messages == []


def test_bad_requests(farm, configure, receiver):
    configure(more="[[sweep.row]]\nargs = ['-x']\n[[sweep.row]]\nargs = ['-q']\n")
    farm.write_suite(PASSING)
    assert "did you mean nightly?" in farm.command("sweep", "nighty", expect=2).stderr
    assert "--label" in farm.command("sweep", "nightly", "--label", "7", expect=2).stderr
    assert "--list" in farm.command("sweep", expect=2).stderr
    assert receiver.messages == []
    assert "two rows run sample in local" in farm.command("sweep", "nightly", expect=2).stderr
