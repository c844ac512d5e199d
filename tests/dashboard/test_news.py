"""The overview says what last night changed, and each of its counts leads to as many tests or problems."""

import html
import re

import pytest

from tests.support.dashboard import FACTS, SECRET, Stocked

GOOD = {f"t.py::test_{name}": "passed" for name in "abcdefg"}
OLD = {"t.py::test_a": "an old reason"}
LONG = "/opt/toolkits/installed/by/hand/cuda-"


def without(tests, *names):
    return {test: outcome for test, outcome in tests.items() if test[-1] not in names}


def facts(numpy="2.0", cuda="12"):
    return FACTS | {"packages": {"numpy": numpy}, "env": {"CUDA_HOME": LONG + cuda}}


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """On the last night an upgrade costs `wheel` three tests, and `conda` gets back the one that it had lost."""
    stocked = Stocked(tmp_path_factory.mktemp("news"))
    upgraded = without(GOOD, "b", "c") | OLD | {"t.py::test_d": "failed"}
    nights = {
        "wheel": [(GOOD, facts()), (GOOD | OLD, facts()), (upgraded, facts(numpy="2.1"))],
        "conda": [(GOOD, facts()), (without(GOOD, "g"), facts(cuda="13")), (GOOD, facts())],
    }
    for night in range(3):
        for env, jobs in nights.items():
            stocked.add(f"night-{night}", jobs[night][0], env=env, facts=jobs[night][1], days_ago=2 - night)
    with stocked.client() as opened:
        yield opened


def text_of(page):
    return " ".join(html.unescape(re.sub("<[^>]*>", "", page.text)).split())


def test_problems_are_new_fixed_or_still_open(client):
    news = client.get("/api/overview").json()["news"]
    (new,), (fixed,), (ongoing,) = news["new"], news["fixed"], news["ongoing"]
    assert (new["lost"], new["environments"], len(new["symptoms"])) == (3, ["wheel"], 2)
    assert new["suspects"]["differences"] == [{"fact": "packages.numpy", "before": "2.0", "after": "2.1"}]
    assert (ongoing["lost"], ongoing["first_run"]["label"]) == (1, "night-1")
    # Other tests are "not collected" in `wheel`, which is no reason to doubt this fix.
    assert (fixed["test_count"], fixed["fixed_in"]["label"], fixed["open_elsewhere"]) == (1, "night-2", False)


def test_the_page_names_the_cause_and_what_the_fix_changed(client):
    text = text_of(client.get("/"))
    assert "1 new problem, 1 fixed, 1 still open" in text
    assert "3 tests lost numpy 2.0 → 2.1, the only recorded change" in text
    assert re.search(r"CUDA_HOME …\S+cuda-13 → …\S+cuda-12", text)


def test_a_fix_in_one_environment_says_that_another_lacks_it(stocked):
    for night, mended in enumerate([GOOD, GOOD | OLD, GOOD]):
        stocked.add(f"night-{night}", mended, env="wheel")
        stocked.add(f"night-{night}", GOOD | OLD if night else GOOD, env="conda")
    assert "but still open elsewhere" in stocked.client().get("/").text


def test_the_key_of_a_fixed_problem_leads_to_all_of_its_tests(stocked):
    stocked.add(None, GOOD)
    stocked.add(None, without(GOOD, "b") | OLD, facts=FACTS | {"packages": {"numpy": "2.1"}})
    client = stocked.client()
    (problem,) = client.get("/api/findings", params={"severity": "high"}).json()["problems"]
    stocked.add(None, GOOD)
    listed = client.get(f"/api/findings/{problem['key']}").json()["tests"]
    assert {test["id"][-1]: test["rules"] for test in listed} == {"a": ["new-skip"], "b": ["vanished"]}


def test_a_cell_counts_passes_and_lost_tests(client):
    cells = client.get("/api/overview").json()["cells"]
    counted = {cell["environment"]: (cell["counted"]["counts"]["passed"], cell["lost"]) for cell in cells}
    assert counted == {"conda": (7, 0), "wheel": (3, 4)}
    assert [test["id"][-1] for test in client.get("/api/lost").json()["tests"]] == ["d", "b", "c", "a"]


@pytest.mark.parametrize("page", ["/", "/findings", "/runs", "/runs/3", "/jobs/5", "/compare", "/skips", "/trends"])
def test_each_count_leads_to_as_many(client, page):
    links = re.findall(
        r'<a [^>]*href="(/(?:tests|lost|findings|compare)[^"#]*)[^>]*>(.*?)</a>', client.get(page).text, re.S
    )
    # A headline may begin with the count of one environment, and a chart's bar with a run's name.
    counts = [
        (html.unescape(target), int(found[1]))
        for target, text in links
        if (found := re.fullmatch(r"\W*(\d+)(?:\s+\S+){0,5}", re.sub("<[^>]*>", "", text))) and "(" not in text
    ]
    assert counts
    for target, count in counts:
        assert client.get(f"/api{target}").json()["paging"]["total"] == count, target


def test_a_run_and_a_job_that_look_complete_mention_their_findings(client):
    assert "complete ▲ 2 high 1 new" in text_of(client.get("/runs"))
    assert "an old reason" in client.get("/jobs/5").text
    assert [client.get(f"/api/jobs/{job}").json()["high"] for job in (5, 6)] == [2, 0]


def test_the_terminal_shows_the_traceback_too(farm, stocked):
    for outcome in ("passed", "failed"):
        stocked.add(None, {"t.py::test_a": outcome})
    key = stocked.client().get("/api/findings").json()["problems"][0]["key"]
    assert SECRET in farm.command("show", key).stdout


def test_a_failure_shows_its_traceback_to_those_who_may_read_logs(client):
    key = client.get("/api/overview").json()["news"]["new"][0]["key"]
    assert SECRET in text_of(client.get(f"/findings/{key}"))
    for page in (f"/findings/{key}", f"/api/findings/{key}"):
        assert "hunter2" not in client.get(page, headers={"X-Forwarded-For": "192.0.2.1"}).text
