"""Chromium on `farm demo`."""

import shutil
import sys

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from orchestrator.service.admin.tokens import create_token
from tests.support.dashboard import BEARER, TOKEN, serving
from tests.support.engines import require
from tests.support.farm import Farm

pytestmark = pytest.mark.browser
expect.set_options(timeout=120_000)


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


def test_no_page_overflows_a_phone_and_each_says_demo(page, demo):
    page.set_viewport_size({"width": 360, "height": 700})
    page.emulate_media(color_scheme="dark")
    page.goto(demo)
    paths = [link.get_attribute("href") for link in page.locator(".top nav a, .problems .lead").all()]
    for path in [*paths, "/runs/5", "/jobs/15", "/tests", "/grid/runs", "/docs"]:
        page.goto(demo + path)
        assert page.locator("html").evaluate("root => root.scrollWidth") <= 360, path
        expect(page.locator(".demo")).to_contain_text("This is a demo")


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
        page.get_by_role("link", name="ada").click()
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("status")).to_have_text("You are signed out.")
        expect(page.locator(".account")).to_have_text("Sign in")
