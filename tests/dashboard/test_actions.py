"""Settling, undoing and assigning through the pages' forms and their JSON twins, and the list of waivers."""

import html
import re
from datetime import UTC, datetime, timedelta

import pytest

from dashboard.guard import rules_of
from orchestrator.model.access import Role
from orchestrator.model.activity import Action
from orchestrator.service.admin.tokens import create_token
from orchestrator.service.lookup import find_run
from tests.dashboard.test_signin import bearer, beside, sign_in
from tests.dashboard.test_writes import parcel_of, push
from tests.support.dashboard import BEARER, Stocked, serving
from tests.support.farm import Farm, eventually
from tests.support.repository import Repository

A, B, C = (f"t.py::test_{name}" for name in "abc")
ODD = '<img src=x> "größe" & more'
TODAY = datetime.now(UTC).date()


class Person:
    """Sends a page's forms as a browser would, to a farm with two problems in two environments."""

    def __init__(self, stocked):
        self.stocked, self.client = stocked, stocked.client()
        self.night({A: "passed", B: "passed", C: "passed"})
        self.night({A: "no display", B: "no IPC", C: "passed"})
        sign_in(self.client, create_token(stocked.farm, "ada", list(Role))[1])

    def night(self, tests):
        for env in ("wheel", "conda"):
            self.stocked.add(None, tests, env=env)

    def problems(self, waived=False):
        found = self.client.get("/api/findings", params={"severity": "high", "waived": waived}).json()["problems"]
        return {it["reason"]: it for it in found}

    def page_of(self, reason):
        return f"/findings/{self.problems()[reason]['key']}"

    def form(self, page, action):
        form = re.search(f'action="/actions/{action}".*?</form>', self.client.get(page).text, re.DOTALL)[0]
        fields = re.findall(r'<input (?!type="checkbox")[^>]*?name="(\w+)" value="(.*?)"', form)
        return {name: html.unescape(value) for name, value in fields}

    def send(self, page, action, **typed):
        return self.client.post(f"/actions/{action}", data=self.form(page, action) | typed)

    def activity(self):
        return self.client.get("/api/activity").json()["activity"]


@pytest.fixture
def ada(stocked):
    return Person(stocked)


@pytest.fixture(scope="module")
def refused(tmp_path_factory):
    """For tests that must change nothing."""
    person = Person(Stocked(tmp_path_factory.mktemp("refused")))
    yield person
    assert (person.activity(), len(person.problems())) == ([], 2)


@pytest.mark.parametrize("action", ["accept", "waive"])
def test_a_settlement_holds_in_every_environment_until_it_is_undone(ada, action):
    page = ada.page_of("no IPC")
    answer = ada.send(page, action, why=ODD)
    assert answer.url.path == page and "<img src=x" not in answer.text
    assert ODD in html.unescape(answer.text) and re.search("You (accepted|waived) 4 findings", answer.text)
    ada.night({A: "no display", B: "no IPC", C: "passed"})
    assert list(ada.problems()) == ["no display"]
    undoing = ada.form("/activity", "undo") | {"why": "too soon"}
    assert ada.client.post("/actions/undo", data=undoing).status_code == 200
    assert len(ada.problems()["no IPC"]["environments"]) == 2
    assert "undone already" in ada.client.post("/actions/undo", data=undoing).text
    assert [(it["action"], it["by"], it["why"]) for it in ada.activity()] == [
        ("undo", "ada", "too soon"),
        (action, "ada", ODD),
    ]
    assert not (ada.stocked.folder / "waivers.toml").exists()


def test_several_are_settled_at_once_or_not_at_all_and_undone_alone(ada):
    every, *each = re.findall(r'"checkbox" name="keys" value="(.*?)"', ada.client.get("/findings?severity=high").text)
    form = ada.form("/findings", "accept") | {"why": "later"}
    assert ada.client.post("/actions/accept", data=form | {"keys": [*each, "0000000"]}).status_code == 404
    assert len(ada.problems()) == 2
    assert "You waived 2 problems" in ada.client.post("/actions/waive", data=form | {"keys": [every, each[0]]}).text
    assert not ada.problems()
    ada.send("/waivers", "undo")
    assert len(ada.problems()) == len(ada.problems(waived=True)) == 1


def test_a_form_settles_nothing_that_its_page_did_not_show(ada):
    page = ada.page_of("no IPC")
    form = ada.form(page, "accept") | {"why": "my long reason"}
    ada.night({A: "no display", B: "no IPC", C: "no IPC"})
    answer = ada.client.post("/actions/accept", data=form)
    assert answer.status_code == 400 and "has changed" in answer.text and "my long reason" in answer.text
    form = ada.form(f"{page}?env=conda", "waive") | {"why": "only there"}
    assert [ada.client.post("/actions/waive", data=form).status_code for _ in range(2)] == [200, 400]
    assert ada.problems()["no IPC"]["environments"] == ["wheel"]
    ada.send(page, "waive", why="and the rest")
    listed = ada.client.get("/api/waivers").json()["waivers"]
    assert [{scope["environment"] for scope in it["scopes"]} for it in listed] == [{"conda"}, {"wheel"}]


def test_a_narrowed_run_in_one_environment_neither_hides_a_gap_nor_says_that_a_test_runs_nowhere(stocked):
    def rules():
        return [it["rules"] for it in stocked.client().get("/api/findings").json()["problems"]]

    stocked.add("night", {A: "passed", B: "passed"}, env="conda")
    stocked.add("night", {A: "passed", B: "no IPC"})
    stocked.add(None, {B: "no IPC"}, partial=True)
    assert rules() == [["mode-gap"]]
    stocked.add(None, {B: "passed"}, partial=True)
    assert rules() == []


def test_an_assignee_and_an_issue_reach_the_overview_and_can_be_taken_away(ada):
    page, issue = ada.page_of("no IPC"), "https://example.com/issues/7"

    def told():
        stories = ada.client.get("/api/overview").json()["news"]["new"]
        return [(it["owners"], it["issues"]) for it in stories if it["owners"] or it["issues"]]

    ada.send(page, "assign", assignee="driver team", why="their change")
    ada.send(page, "link", issue=issue)
    assert told() == [(["driver team"], [issue])]
    assert ada.form(page, "assign")["assignee"] == "driver team"
    ada.send(page, "assign", assignee=" ")
    assert told() == [([], [issue])]
    assert ada.activity()[-1]["why"] == "their change"


@pytest.mark.parametrize(
    ("action", "typed", "cause", "asks_again"),
    [
        ("accept", {"why": " "}, "say why", True),
        ("accept", {"why": "Why this was meant."}, "only stands for the reason", True),
        ("waive", {"why": "why this can wait"}, "only stands for the reason", True),
        ("waive", {"why": "x" * 2001}, "2,000 characters", True),
        ("waive", {"expires": "2020-01-01"}, "has passed", True),
        ("waive", {"expires": "soon"}, "should be a date", True),
        ("waive", {"expires": ""}, "should be a date", True),
        ("waive", {"owner": "a\x1bb"}, "printable", True),
        ("assign", {"assignee": "a\0"}, "printable", True),
        ("link", {"issue": "javascript:alert(1)"}, "https://", True),
        ("accept", {"keys": ""}, "at least one", False),
        ("accept", {"branch": "none"}, "no runs on", False),
        ("rerun", {}, "imported or pushed", False),
        ("bisect", {}, "imported or pushed", False),
        ("undo", {"activities": "9"}, "no activity 9", False),
        ("undo", {"activities": str(10**30)}, "activities", False),
        ("cancel", {}, "either job or run", False),
        ("cancel", {"job": "99"}, "no job 99", False),
        ("sweep", {"sweep": "none"}, "sweep", False),
    ],
)
def test_a_bad_form_says_why_and_keeps_what_was_typed(refused, action, typed, cause, asks_again):
    form = refused.form(refused.page_of("no IPC"), "waive") | {"why": "my reason"} | typed
    answer = refused.client.post(f"/actions/{action}", data=form)
    assert answer.is_client_error and cause in answer.text and form["why"].strip() in answer.text
    assert (f'action="/actions/{action}"' in answer.text) == asks_again


def test_an_uploaded_run_is_offered_no_rerun_and_an_ended_job_no_cancel(refused):
    page = refused.client.get(refused.page_of("no IPC")).text
    assert "imported or pushed" in page and "/actions/rerun" not in page
    listed = refused.client.get("/findings").text
    assert "/actions/waive" in listed and "/actions/rerun" not in listed
    assert "/actions/cancel" not in refused.client.get("/jobs/1").text
    assert refused.client.post("/api/actions/cancel", json={"job": 1}, headers=BEARER).json()["activity"] == []


def test_a_signed_in_role_gets_no_form_and_no_route_that_it_lacks(refused):
    changes = [it for it in rules_of(refused.client.app.routes) if it.role and it.method == "POST"]
    roles = {it.route: it.role for it in changes}
    running = {Action.RERUN, Action.BISECT, Action.CANCEL, Action.SWEEP}
    for it in Action:
        assert roles[f"/actions/{it}"] == roles[f"/api/actions/{it}"] == (Role.RUN if it in running else Role.TRIAGE)
    pages = ["/findings", refused.page_of("no IPC")]
    for role in Role:
        browser = beside(refused.client)
        sign_in(browser, create_token(refused.stocked.farm, f"only {role}", [role])[1])
        shown = "".join(browser.get(page).text for page in pages)
        assert {roles[it] for it in re.findall(r'action="(/actions/\w+)"', shown)} == {role} & {Role.TRIAGE}
        form = {"csrf_token": re.search(r'"csrf_token" value="(.*?)"', browser.get("/sign-in").text)[1]}
        for rule in changes:
            path = re.sub(r"\{.*?\}", "9", rule.route)
            assert browser.post(path).status_code == 403, rule
            assert (browser.post(path, data=form).status_code == 403) == (rule.role is not role), rule


def test_a_program_acts_with_json_and_only_the_shared_token_names_another(ada):
    keys = [it["key"] for it in ada.problems().values()]
    named = bearer(create_token(ada.stocked.farm, "bot", ["triage"])[1])
    body = {"keys": keys[:1], "why": "later", "expires": "7d", "by": "bob"}
    assert "expire" in ada.client.post("/api/actions/waive", json=body | {"expire": 1}, headers=named).json()["detail"]
    (first,) = ada.client.post("/api/actions/waive", json=body, headers=named).json()["activity"]
    assert "waived already" in ada.client.post("/api/actions/waive", json=body, headers=named).json()["detail"]
    (second,) = ada.client.post("/api/actions/waive", json=body | {"keys": keys}, headers=BEARER).json()["activity"]
    assert (first["by"], second["by"]) == ("bot", "bob")
    ada.client.post("/api/actions/undo", json={"activities": [first["id"], second["id"]]}, headers=named)
    assert len(ada.problems()) == 2


def test_one_list_has_the_waivers_of_the_file_and_of_the_database(ada):
    commands, keys = Farm(ada.stocked.folder), {reason: it["key"] for reason, it in ada.problems().items()}
    own = '# Ours\n[[waiver]]\nsuite = "other"\nwhy = "by hand"\nexpires = 2020-01-01\n'
    file = commands.write("waivers.toml", own)
    commands.command("waive", keys["no display"], "--why", "in a terminal", "--expires", "9d")
    ada.send(ada.page_of("no IPC"), "waive", why="on a page", expires=str(TODAY + timedelta(3)), owner="bob")
    listed = ada.client.get("/api/waivers").json()["waivers"]
    assert [(it["why"], it["in_file"], it["days_left"] < 0, it["problems"]) for it in listed] == [
        ("by hand", True, True, []),
        ("on a page", False, False, [keys["no IPC"]]),
        ("in a terminal", True, False, [keys["no display"]]),
    ]
    page = ada.client.get("/waivers").text
    assert "expired" in page and page.count('action="/actions/undo"') == 1
    assert "is reviewed" in ada.send("/waivers", "undo", activities=listed[2]["made"]["id"]).text
    commands.command("audit")
    commands.command("undo", *keys.values(), "--why", "both too soon")
    assert len(ada.problems()) == 2 and file.read_text() == own


@pytest.mark.long
def test_a_waiver_from_another_folder_reaches_the_server_or_says_that_it_does_not(ada, farm):
    elsewhere, keys = Farm(farm.folder / "elsewhere"), [it["key"] for it in ada.problems().values()]
    elsewhere.folder.mkdir()
    elsewhere.variables = farm.variables
    assert (
        "give your own"
        in farm.command("waive", keys[0], "--why", "why this can wait", "--expires", "9d", expect=2).stderr
    )
    with serving(farm):
        assert "the database" in elsewhere.command("waive", keys[0], "--why", "later", "--expires", "9d").stdout
        assert len(ada.problems(waived=True)) == 1 and not list(elsewhere.folder.iterdir())
        elsewhere.write("farm.toml", "")
        assert "doesn't hold there" in elsewhere.command("waive", keys[1], "--why", "later", "--expires", "9d").stderr
        assert farm.command("waive", keys[1], "--why", "later", "--expires", "9d").stderr == ""
    assert len(ada.problems(waived=True)) == 2


@pytest.mark.long
def test_a_rerun_finds_tests_that_were_gone_and_refuses_an_experiment_or_a_push(farm, stocked, tmp_path_factory):
    repository, client = Repository(farm.folder / "sample"), stocked.client()
    farm.write_suite("def test_a(): pass\ndef test_b(): pass")
    whole = {"tests/test_sample.py": "def test_a(): pass\ndef test_b(): pass", "tests/test_c.py": "def test_c(): pass"}
    broken = {"tests/test_sample.py": "def test_a(): pass\ndef test_b(): pass\ndel test_b", "tests/test_c.py": "1 / 0"}
    server = Stocked(tmp_path_factory.mktemp("server")).client()
    for number, files in enumerate((whole, broken), 1):
        repository.commit("Change", files)
        farm.run_sample(expect=None)
        push(server, parcel_of(stocked, find_run(stocked.farm, str(number))))

    def keys(asked=client):
        return [it["key"] for it in asked.get("/api/findings?severity=high").json()["problems"]]

    def ask(action, asked=client, most=9):
        return asked.post(f"/api/actions/{action}", json={"keys": keys(asked)[:most]}, headers=BEARER).json()

    def rerun():
        (done,) = ask("rerun")["activity"]
        eventually(lambda: not find_run(stocked.farm, str(done["run"])).owner)
        return client.get(f"/api/runs/{done['run']}").json()["jobs"][0]["status"], keys()

    sign_in(runner := beside(client), create_token(stocked.farm, "runner", [Role.RUN])[1])
    assert set(re.findall(r'action="/actions/(\w+)"', runner.get("/findings").text)) == {"rerun"}
    assert not server.get("/api/findings").json()["rerun"]
    assert all("imported or pushed" in ask(action, server, 1)["detail"] for action in ("rerun", "bisect"))
    assert len(server.get("/api/runs").json()["runs"]) == 2
    before = keys()
    assert len(before) == 2 and rerun() == ("complete", before)
    page = client.get("/runs/3").text
    assert page.count("didn't close") == 1 and "ZeroDivisionError" in page
    farm.write("sample/tests/test_c.py", whole["tests/test_c.py"])
    assert "uncommitted changes" in ask("rerun")["detail"]
    repository.commit("Mend", whole)
    assert rerun() == ("complete", [])
    page = client.get("/runs/4").text
    assert "Fixed in this run" in page and "didn't close" not in page
