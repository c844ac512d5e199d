"""Chromium on `farm demo`."""

import re
import shutil
import sys
from pathlib import Path
from urllib.parse import urlsplit

import httpx
import pytest
from axe_playwright_python.sync_playwright import Axe
from fastapi.routing import iter_route_contexts
from playwright.sync_api import expect, sync_playwright

from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.model.access import Role
from orchestrator.service.admin.tokens import create_token
from orchestrator.service.farm import open_farm
from tests.support.dashboard import BEARER, TOKEN, serving
from tests.support.engines import require
from tests.support.farm import Farm

pytestmark = pytest.mark.browser
expect.set_options(timeout=120_000)
AXE = Axe()
NO_PAGE = re.compile("/(api/|metrics|healthz|badge.svg|openapi.json)")


@pytest.fixture(scope="module")
def browser():
    chromium = shutil.which("chromium")
    require(chromium, "Debian's chromium")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=["--no-proxy-server"])


@pytest.fixture(scope="module")
def demo(browser, tmp_path_factory):
    farm, scratch = Farm(tmp_path_factory.mktemp("user")), tmp_path_factory.mktemp("scratch")
    farm.variables["TMPDIR"] = str(scratch)
    with serving(farm, "demo") as address:
        yield address
    assert not [*farm.folder.iterdir(), *scratch.iterdir()], "the demo left data behind"


@pytest.fixture
def page(browser):
    opened, complaints = browser.new_page(), []
    opened.set_default_timeout(120_000)
    opened.on("console", lambda message: complaints.append(message.text) if message.type == "error" else None)
    opened.on("pageerror", complaints.append)
    yield opened
    opened.close()
    assert complaints == []


def test_from_the_matrix_to_a_finding_to_a_history(page, demo):
    page.goto(demo)
    expect(page.locator(".cell.clean")).to_have_count(1)
    page.get_by_role("row", name="wheel-cu13").get_by_role("link", name="2 high").click()
    page.get_by_role("link", name="10 tests that passed").click()
    expect(page.locator(".refutes")).to_contain_text("tinypool 2.0.0 is installed")
    expect(page.locator(".source .hit")).to_contain_text("pytest.skip(")
    expect(page.get_by_role("row", name="packages.tinypool")).to_contain_text("1.4.0")
    page.get_by_role("link", name="test_pool_runs_out").click()
    expect(page.get_by_role("row", name="wheel-cu13").first.locator(".mark")).to_have_text(list("ss✓✓✓"))
    expect(page.locator(".record")).to_contain_text("AttributeError")


def test_the_keyboard_alone_filters_a_grid(page, demo):
    page.goto(f"{demo}/grid/environments")
    for key in ("Tab", "Enter", "Tab", "Tab", "Tab", "Tab", "Tab", "Space", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".sub")).to_contain_text("14 tests")
    assert "differences=true" in page.url


def faults_of(page):
    """By axe-core, with all its rules, and a page that scrolls sideways."""
    found = AXE.run(page).response["violations"]
    faults = [(page.url, rule["id"], node["html"]) for rule in found for node in rule["nodes"]]
    is_too_wide = page.locator("html").evaluate("root => root.scrollWidth > innerWidth")
    return [*faults, (page.url, "too wide")] if is_too_wide else faults


def each_page(page, address):
    """Opens one page of every kind that links lead to, and each problem of the overview."""
    waiting, kinds = ["/", "/no-such-page"], {"/"}
    for path in waiting:
        page.goto(address + path)
        yield urlsplit(path).path
        for link in page.locator("a[href^='/']").evaluate_all("links => links.map(it => it.getAttribute('href'))"):
            target = urlsplit(link).path
            kind = target if path == "/" and target.startswith("/findings/") else re.sub(r"(?<=s/).+", "", target)
            if kind not in kinds and not NO_PAGE.match(target):
                kinds.add(kind)
                waiting.append(link)


@pytest.mark.parametrize(("name", "width", "colours"), [(None, 1280, "light"), ("ada", 360, "dark")])
def test_every_page_is_accessible_fits_and_says_demo(browser, demo, stocked, name, width, colours):
    # As through a proxy, so that logs and tracebacks depend on who is signed in.
    with browser.new_context(
        viewport={"width": width, "height": 700}, color_scheme=colours, extra_http_headers={"Via": "1.1 proxy"}
    ) as context:
        page = context.new_page()
        page.set_default_timeout(120_000)
        if name:
            page.goto(demo)
            home = Path(re.search("FARM_HOME=([^;]+)", page.locator(".demo").inner_text())[1])
            farm = open_farm(Config(Settings(), home, Home(home)))
            _, secret = create_token(farm, name, list(Role))
            farm.database.close()
            page.locator(".account").click()
            page.get_by_label("Token").fill(secret)
            page.keyboard.press("Enter")
            expect(page.locator(".account")).to_have_text(name)
        faults, paths = [], []
        for path in each_page(page, demo):
            paths.append(path)
            faults += faults_of(page)
            expect(page.locator(".demo")).to_contain_text("This is a demo")
    assert not faults, "\n".join(map(str, faults))
    routes = [it for it in iter_route_contexts(stocked.client().app.routes) if "GET" in (it.methods or ())]
    unseen = [it.path for it in routes if not NO_PAGE.match(it.path) and not any(map(it.path_regex.match, paths))]
    assert unseen == []


def test_a_run_page_follows_the_run(page, farm):
    go = farm.folder / "go"
    farm.write_suite(
        f"import os, time\ndef test_a(): pass\ndef test_b():\n while not os.path.exists({str(go)!r}): time.sleep(.1)"
    )
    farm.variables["FARM_TOKEN"] = TOKEN
    with serving(farm) as address:
        choices = {"suite": "sample.toml", "python": sys.executable, "env": "here"}
        httpx.post(f"{address}/api/runs", json=choices, headers=BEARER, trust_env=False, timeout=120)
        page.goto(f"{address}/runs/1")
        expect(page.locator("#jobs")).to_contain_text("1 of 2")
        for path in ("/hosts", "/jobs/1", "/", "/runs/1"):
            page.goto(address + path)
            assert faults_of(page) == []
        go.touch()
        expect(page.locator(".over")).to_contain_text("complete")
        page.wait_for_load_state()
        page.goto("about:blank")


def test_a_person_signs_in_reads_a_traceback_and_signs_out(page, farm, stocked):
    stocked.add(None, {"t.py::test_a": "failed"})
    _, secret = create_token(stocked.farm, "ada", ["logs"])
    with serving(farm, "serve", "--allow-host", "farm.example.com") as address:
        page.goto(f"{address}/history?suite=lib&id=t.py::test_a")
        page.get_by_role("main").get_by_role("link", name="Sign in").click()
        page.get_by_label("Token").fill(secret)
        page.keyboard.press("Enter")
        expect(page.locator(".log")).to_contain_text("hunter2")
        assert faults_of(page) == []
        page.get_by_role("link", name="ada").click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("status")).to_have_text("You are signed out.")
        expect(page.locator(".account")).to_have_text("Sign in")
