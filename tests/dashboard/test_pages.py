"""The pages and their twins, on one farm whose names are as awkward as names can be."""

import html
import re
from urllib.parse import parse_qs, quote, urlsplit

import pytest

from tests.support.dashboard import FACTS, Stocked
from tests.support.farm import Farm

ODD = "a/../b?c=1&d#e %zz [x] <img src=x> \"q' \\"
FALSE_REASON = "requires compute capability >= 9.0"
ODD_TEST = f"tests/test_a.py::test_odd[{ODD}]"
GOOD = {f"tests/test_{'ab'[n % 2]}.py::test_n[{n}]": "passed" for n in range(230)} | {ODD_TEST: "passed"}
HIDDEN = list(GOOD)[:3]
BAD = GOOD | dict.fromkeys(HIDDEN, FALSE_REASON) | {ODD_TEST: ODD, "tests/test_c.py::test_fails": "failed"}
PAGES = [
    "/",
    "/findings",
    "/runs",
    "/tests",
    "/compare",
    "/grid/environments",
    "/grid/runs",
    "/skips",
    "/coverage",
    "/toolkits",
    "/trends",
]


@pytest.fixture(scope="module")
def filled(tmp_path_factory):
    stocked = Stocked(tmp_path_factory.mktemp("pages"))
    for env in ("wheel", ODD):
        stocked.add("before", GOOD, suite=ODD, env=env, days_ago=1)
    stocked.add(ODD, GOOD, suite=ODD, env="wheel")
    stocked.add(ODD, BAD, suite=ODD, env=ODD, facts=FACTS | {"packages": {"numpy": "2.1"}})
    stocked.add("on a branch", {ODD_TEST: "passed"}, suite=ODD, env=ODD, branch=ODD, partial=True, facts={})
    return stocked


@pytest.fixture(scope="module")
def client(filled):
    with filled.client() as opened:
        yield opened


def test_every_kind_of_link_works_and_names_stay_text(client):
    waiting, kinds, paths = ["/", "/runs", "/docs"], set(), set()
    while waiting:
        url = waiting.pop()
        response = client.get(url)
        assert response.status_code == 200, (url, response.text)
        paths.add(re.sub(r"/[0-9a-f-]+\b", "/N", urlsplit(url).path))
        if "html" in response.headers["content-type"]:
            assert "<img src=x" not in response.text, url
            for target in map(html.unescape, re.findall(r'(?:href|src)="([^"#]+)', response.text)):
                assert target.startswith("/") and not target.startswith("//")
                kind = urlsplit(target).path, frozenset(parse_qs(urlsplit(target).query)) - {"branch", "suite", "env"}
                if kind not in kinds:
                    kinds.add(kind)
                    waiting.append(target)
    assert paths >= {*PAGES, "/history", "/findings/N", "/jobs/N", "/runs/N", "/api/history", "/api/jobs/N/files/N"}


def test_each_count_lists_as_many_tests(client):
    counts = re.findall(
        r'href="(/tests\?[^"]+)">(?:<strong>)?([\d,]+)<',
        "".join(client.get(page).text for page in ("/", "/runs/2", "/skips")),
    )
    assert len(counts) > 8
    for target, count in counts:
        assert client.get(f"/api{html.unescape(target)}").json()["paging"]["total"] == int(count), target


def test_the_api_equals_the_commands(filled, client):
    commands, run = Farm(filled.folder), f"/api/runs/{quote(ODD, safe='')}"
    assert client.get("/api/runs").json() == commands.document("runs")
    assert client.get(run, params={"tests": True}).json() == commands.document("show", ODD, "--tests")
    assert client.get(f"{run}/findings").json() == commands.document("audit", ODD, expect=1)


def test_a_finding_shows_the_claim_the_fact_and_what_changed(client):
    (problem,) = client.get("/api/findings", params={"rule": "contradicted"}).json()["problems"]
    page = html.unescape(client.get(f"/findings/{problem['key']}").text)
    for expected in ("below 9.0", "has compute capability 9.0", "packages.numpy", "numpy==2.0", "t.py:7", "farm waive"):
        assert expected in page
    # The odd test was lost to the same upgrade, so it is in the same problem.
    listed = client.get(f"/api/findings/{problem['key']}").json()["tests"]
    assert {test["id"] for test in listed} == {*HIDDEN, ODD_TEST}
    assert len(listed) == problem["test_count"]


def test_pages_of_a_list_hold_each_result_once(client):
    pages = [client.get("/api/tests", params={"run": 2, "page": page}).json() for page in range(1, 7)]
    listed = [(test["job"], test["id"]) for page in pages for test in page["tests"]]
    assert len(listed) == len(set(listed)) == len(GOOD) + len(BAD)
    assert [page["paging"]["more"] for page in pages] == [True] * 4 + [False] * 2


@pytest.mark.parametrize("grid", ["/api/grid/environments", "/api/grid/runs"])
def test_grids_fold_by_file_and_find_differences(client, grid):
    scope = {"env": ODD} if grid.endswith("runs") else {}
    assert [row["tests"] for row in client.get(grid, params=scope).json()["rows"]] == [116, 115, 1]
    rows = client.get(grid, params=scope | {"differences": True}).json()["rows"]
    assert {row["id"]: row["outcomes"] for row in rows if "id" in row} == {
        **{test: ["skipped", "passed"] for test in [*HIDDEN, ODD_TEST]},
        "tests/test_c.py::test_fails": ["failed", None],
    }


@pytest.mark.parametrize("sides", [{"after": 2}, {"after": 2, "before_env": "wheel", "after_env": ODD}])
def test_runs_and_environments_compare(client, sides):
    pair = client.get("/api/compare", params=sides).json()["pairs"][0]
    assert pair["transitions"][0] == {"was": "passed", "now": "skipped", "tests": 4}
    assert pair["differences"] == [{"fact": "packages.numpy", "before": "2.0", "after": "2.1"}]


def test_skips_toolkits_trends_and_history(client):
    first = client.get("/api/skips").json()["reasons"][0]
    assert (first["reason"], first["skips"], first["readings"][0]["verdict"]) == (FALSE_REASON, 3, "contradicted")
    assert client.get("/api/toolkits").json()["toolkits"][0]["libraries"] == FACTS["libraries"]
    (trend,) = client.get("/api/trends", params={"env": ODD}).json()["trends"]
    assert [point["counts"].get("skipped", 0) for point in trend["points"]] == [0, 4]
    history = client.get("/api/history", params={"suite": ODD, "id": ODD_TEST, "branch": "main"}).json()
    assert (history["changes"][0]["was"], history["changes"][0]["seen"]["reason"]) == ("passed", ODD)


def test_metrics_escape_their_labels(client):
    escaped = ODD.replace("\\", "\\\\").replace('"', '\\"')
    line = f'farm_tests{{branch="main",suite="{escaped}",environment="{escaped}",outcome="skipped"}} 4'
    assert line in client.get("/metrics").text.splitlines()


@pytest.mark.parametrize(
    ("url", "status", "cause"),
    [
        ("/tests?page=0", 422, "page"),
        ("/tests?outcome=green", 422, "outcome"),
        ("/skips?suite=none", 404, "suite"),
        ("/trends?branch=none", 404, "branch"),
        ("/history?suite=x", 422, "id"),
        ("/grid/runs?runs=61", 422, "60"),
        ("/findings/none", 404, "no open finding"),
        ("/compare?before=%00", 404, "no run"),
        (f"/jobs/{10**30}", 422, "job"),
        (f"/runs/{10**30}", 404, "no run"),
    ],
)
def test_a_bad_parameter_is_named(client, url, status, cause):
    page, twin = client.get(url), client.get(f"/api{url}")
    assert page.status_code == twin.status_code == status
    assert cause in twin.json()["detail"] and twin.json()["detail"] in html.unescape(page.text)


def test_an_empty_farm_says_what_to_type(stocked):
    client = stocked.client()
    assert "farm run --no-gpu" in re.sub("<[^>]*>", "", client.get("/").text)
    assert all("No runs yet" in client.get(page).text for page in PAGES)
    assert "never ran" in client.get("/badge.svg").text
