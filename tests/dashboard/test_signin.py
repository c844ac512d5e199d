"""Named tokens and their roles, browsers' sessions, forms, and a proxy that signs people in."""

import html
import re
from datetime import timedelta

import httpx
import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from dashboard.auth import MayTriage
from dashboard.guard import rules_of
from orchestrator.config.files import validate
from orchestrator.config.proxy import Proxy
from orchestrator.model.access import Role
from orchestrator.model.errors import BadInput
from orchestrator.service.admin import tokens
from orchestrator.service.admin.tokens import create_token, revoke_token
from tests.support.dashboard import TOKEN, Stocked, serving

TEST = "t.py::test_a"
LOG = "/api/jobs/1/files/1"
BROWSER = {"Accept": "text/html,*/*"}
PROXY = Proxy(address="10.0.0.0/30", user_header="X-User", roles={"logs": "*", "triage": ["*@example.com"]})


def bearer(secret):
    return {"Authorization": f"Bearer {secret}"}


def fields_of(page):
    """The hidden ones, of its last form."""
    return {name: html.unescape(value) for name, value in re.findall(r'"hidden" name="(\w+)" value="(.*?)"', page.text)}


def sign_in(client, secret, at="/sign-in", **changes):
    form = fields_of(client.get(at, headers=BROWSER)) | {"token": secret} | changes
    return client.post("/sign-in", data=form, follow_redirects=False)


def beside(first, **options):
    """Another browser at the same server."""
    return TestClient(first.app, base_url="http://127.0.0.1", **options)


@pytest.fixture(scope="module")
def team(tmp_path_factory):
    stocked = Stocked(tmp_path_factory.mktemp("team"))
    stocked.add(None, {TEST: "failed"})
    stocked.secrets = {role: create_token(stocked.farm, f"only {role}", [role])[1] for role in Role}
    stocked.server = stocked.client(on_loopback=False, proxy=PROXY)

    @stocked.server.app.post("/note")
    def note(actor: MayTriage):
        return actor.recorded_as("someone else")

    return stocked


def test_every_role_is_refused_what_it_lacks(team):
    client = beside(team.server)
    rules = rules_of(client.app.routes)
    assert {rule.route for rule in rules if rule.method != "GET" and not rule.role} == {"/sign-in", "/sign-out"}
    assert {
        "/api/imports": "triage",
        "/api/pushes": "triage",
        "/api/findings/{key}/accept": "triage",
        "/api/runs": "run",
        "/api/runs/{run}/cancel": "run",
        "/api/jobs/{job}/log": "logs",
        "/api/jobs/{job}/files/{file}": "logs",
    }.items() <= {rule.route: rule.role for rule in rules if rule.role}.items()
    for rule in filter(lambda rule: rule.role, rules):
        # A broken body: the role is checked before it is read, and the right role gets no further.
        def status(headers, rule=rule):
            path, headers = re.sub(r"\{.*?\}", "9", rule.route), headers | {"Content-Type": "application/json"}
            return client.request(rule.method, path, content=b"{", headers=headers, follow_redirects=False).status_code

        assert status({}) == status(bearer("farm_wrong")) == 401, rule
        for role, secret in team.secrets.items():
            assert status(bearer(secret)) not in (401, 403) if role is rule.role else status(bearer(secret)) == 403, (
                rule
            )


@pytest.mark.parametrize("path", ["/api/runs/1?tests=true", f"/history?suite=lib&id={TEST}", LOG])
def test_only_the_role_logs_sees_a_traceback(team, path):
    seeing = [it for it in Role if "hunter2" in team.server.get(path, headers=bearer(team.secrets[it])).text]
    assert seeing == [Role.LOGS]


def test_a_route_that_names_no_role_is_an_error():
    app = FastAPI()
    app.delete("/everything")(lambda: None)
    with pytest.raises(TypeError, match="DELETE /everything names no role"):
        rules_of(app.routes)


def test_a_link_to_a_log_leads_through_sign_in_and_back_until_signing_out(team):
    client = beside(team.server)
    assert client.get(LOG, headers=BROWSER).status_code == sign_in(client, "wrong", LOG).status_code == 401
    answer = sign_in(client, f" {team.secrets['logs']}\n", f"{LOG}?a=b%26c")
    assert answer.headers["location"] == f"{LOG}?a=b%26c"
    assert re.search("httponly; samesite=lax$", answer.headers["set-cookie"])
    assert "hunter2" in client.get(LOG).text and "only logs" in client.get("/").text
    copy = beside(client, cookies=dict(client.cookies))
    assert copy.get(LOG).status_code == 200
    assert client.post("/sign-out").status_code == 403
    assert "You are signed out" in client.post("/sign-out", data=fields_of(client.get("/sign-in"))).text
    assert "You are signed out" not in client.get("/").text
    assert client.get(LOG).status_code == copy.get(LOG).status_code == 401


@pytest.mark.parametrize("back", ["//example.com", "/\\example.com", "/\t/example.com", "https://example.com", ""])
def test_signing_in_leads_to_no_other_site(team, back):
    assert sign_in(beside(team.server), TOKEN, back=back).headers["location"] == "/"


def test_a_session_ends_with_its_token_or_its_time(team, monkeypatch):
    named, shared, late = (beside(team.server) for _ in range(3))
    secret = create_token(team.farm, "leaver", ["logs"])[1]
    sign_in(named, secret)
    sign_in(shared, TOKEN)
    assert named.get(LOG).status_code == shared.get(LOG).status_code == 200
    revoke_token(team.farm, "leaver")
    create_token(team.farm, "leaver", ["logs"])
    assert named.get(LOG).status_code == named.get(LOG, headers=bearer(secret)).status_code == 401
    for token, status in [(TOKEN, 200), ("another", 401), (None, 401)]:
        assert beside(team.client(token, on_loopback=False), cookies=shared.cookies).get(LOG).status_code == status
    monkeypatch.setattr(tokens, "SESSION_LASTS", timedelta(0))
    assert sign_in(late, TOKEN).status_code == 303 and late.get(LOG).status_code == 401


def test_a_cookie_changes_nothing_without_its_own_forms_token(team):
    client, other = beside(team.server), beside(team.server)
    assert client.post("/sign-in", data={"token": TOKEN}).status_code == 403
    before = fields_of(client.get("/sign-in"))
    for browser in (client, other):
        sign_in(browser, team.secrets["triage"])
    for form in ({}, before, fields_of(other.get("/sign-in")), {"csrf_token": "é##é"}):
        assert client.post("/note", data=form).status_code == 403
    assert client.post("/note", json={}).status_code == 403
    assert client.post("/note", data=fields_of(client.get("/sign-in"))).json() == "only triage"


def test_a_refused_form_leads_back_to_its_page(team):
    answer = beside(team.server).post("/note", headers={"Referer": "http://127.0.0.1/findings?q=a"})
    assert (answer.status_code, fields_of(answer)["back"]) == (401, "/findings?q=a")


@pytest.mark.parametrize("headers", [{"X-Forwarded-Proto": "https"}, {"Forwarded": 'for=a;proto="https"'}])
def test_behind_https_the_cookie_is_secure(team, headers):
    cookie = beside(team.server).get("/sign-in", headers=headers).headers["set-cookie"]
    assert cookie.startswith("__Host-") and cookie.endswith("secure")


def test_the_proxy_names_users_and_nobody_else_does(team):
    proxy, stranger = (beside(team.server, client=(peer, 1)) for peer in ("10.0.0.1", "10.0.0.9"))
    ada, bob, guest = ({"X-User": name} for name in ("ada@example.com", "bob@example.com", "guest"))
    assert stranger.get(LOG, headers=ada | {"X-Forwarded-For": "10.0.0.1"}).status_code == 401
    assert proxy.get(LOG).status_code == proxy.get(LOG, headers=[*ada.items(), *guest.items()]).status_code == 401
    assert proxy.get(LOG, headers=guest | bearer("the proxy's own")).status_code == 200
    assert proxy.post("/note", json={}, headers=guest).status_code == 403
    assert proxy.post("/note", json={}, headers=ada).json() == "ada@example.com"
    assert proxy.post("/note", json={}, headers=ada | {"Origin": "https://example.com"}).status_code == 403
    form = fields_of(proxy.get("/sign-in", headers=ada))
    assert proxy.post("/note", headers=ada).status_code == 403
    assert proxy.post("/note", data=form, headers=bob).status_code == 403
    assert proxy.post("/note", data=form, headers=ada).json() == "ada@example.com"


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"address": "proxy.example.com"}, "no IP address"),
        ({"address": "0.0.0.0/0"}, "anyone"),
        ({"address": []}, "give the address"),
        ({"user_header": "X User"}, "user_header"),
        ({"roles": {"admin": "*"}}, "triage"),
    ],
)
def test_a_bad_proxy_table_is_refused(change, cause):
    with pytest.raises(BadInput, match=cause):
        validate({"address": "::1", "user_header": "X-User"} | change, Proxy, "farm.toml")


def test_a_named_token_is_recorded_by_its_name(stocked):
    stocked.add(None, {TEST: "passed"})
    stocked.add(None, {TEST: "dropped"})
    client = stocked.client(None)
    accept = f"/api/findings/{client.get('/api/overview').json()['problems'][0]['key']}/accept"
    refused = client.post(accept, headers=BROWSER)
    assert refused.status_code == 403 and "has no token yet" in refused.text and "farm tokens" in refused.text
    secret = create_token(stocked.farm, "ada", ["Triage, logs"])[1]
    assert client.post(accept, json={"why": "meant", "by": "bob"}, headers=bearer(secret)).status_code == 200
    assert "by ada" in client.get("/runs/2").text


@pytest.mark.parametrize(
    ("name", "roles", "cause"),
    [
        ("only run", ["run"], "has that name"),
        ("FARM_TOKEN", ["run"], "server's own"),
        ("a\nb", ["run"], "printable"),
        ("new", [], "required"),
        ("new", ["log"], "did you mean logs"),
    ],
)
def test_a_bad_token_is_refused(team, name, roles, cause):
    with pytest.raises(BadInput, match=cause):
        create_token(team.farm, name, roles)


def test_the_command_and_a_real_server(farm, stocked):
    stocked.add(None, {TEST: "failed"})
    farm.write("farm.toml", '[proxy]\naddress = "127.0.0.1"\nuser_header = "X-User"\nroles.logs = "ada"')
    secret = farm.command("tokens", "--create", "ci", "--role", "logs").stdout.strip()
    assert not [file for file in (farm.folder / "home").glob("farm.db*") if secret.encode() in file.read_bytes()]
    with serving(farm) as address, httpx.Client(base_url=address, trust_env=False, timeout=120) as client:
        assert client.get(LOG, headers={"X-User": "ada", "X-Forwarded-For": "192.0.2.1"}).status_code == 200
        assert client.get(LOG, headers=bearer(secret)).status_code == 200
        assert '"tokens": []' in farm.command("tokens", "--revoke", "ci", "--json").stdout
        assert client.get(LOG, headers=bearer(secret)).status_code == 401
