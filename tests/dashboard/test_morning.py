"""A signed-in person does a morning's work in Chromium, on real jobs."""

import re

import pytest
from playwright.sync_api import expect

from orchestrator.model.access import Role
from orchestrator.service.admin.tokens import create_token
from tests.dashboard.test_browser import browser, faults_of, page  # noqa: F401
from tests.support.dashboard import serving
from tests.support.interpreter import PYTHON
from tests.support.repository import Repository

pytestmark = [pytest.mark.browser, pytest.mark.long]

TESTS = """
import pytest, feature

def test_steady(): pass

@pytest.mark.skipif(not feature.IPC, reason="IPC was dropped")
def test_ipc(): pass

@pytest.mark.skipif(not feature.DISPLAY, reason="The screen is dark")
def test_display(): pass

def test_sum():
    if feature.SUM != 4:
        raise ValueError("The sum is off")
"""
FEATURE = "IPC, DISPLAY, SUM = {}, {}, {}\n"


@pytest.fixture
def tab(page):  # noqa: F811
    return page


def sign_in(tab, address, stocked):
    _, secret = create_token(stocked.farm, "ada", list(Role))
    tab.goto(address)
    tab.get_by_role("banner").get_by_role("link", name="Sign in").click()
    tab.get_by_label("Token").fill(secret)
    tab.keyboard.press("Enter")
    expect(tab.locator(".account")).to_have_text("ada")


def open_problem(tab, reason):
    tab.get_by_role("link", name="Overview", exact=True).click()
    tab.get_by_role("link", name=reason).first.click()


def act(tab, title, why):
    """Unfolds a form, and sends it from its field."""
    tab.locator("summary").get_by_text(title, exact=True).first.click()
    field = tab.locator("details[open]").get_by_label("Why")
    field.fill(why)
    assert faults_of(tab) == []
    with tab.expect_navigation():
        field.press("Enter")


def test_a_morning(tab, farm, stocked):
    repository = Repository(farm.folder / "sample")
    farm.write_suite(TESTS)
    repository.commit("Start", {"tests/feature.py": FEATURE.format(True, True, 4)})
    farm.run_sample()
    repository.commit("Break three things", {"tests/feature.py": FEATURE.format(False, False, 5)})
    farm.run_sample(expect=1)
    with serving(farm, "serve", "--allow-host", "farm.example.com") as address:
        sign_in(tab, address, stocked)
        open_problem(tab, "The sum is off")
        expect(tab.locator(".log")).to_contain_text("raise ValueError")
        tab.get_by_role("link", name="local", exact=True).click()
        with tab.context.expect_page() as log:
            tab.get_by_role("link", name="All of it").click(modifiers=["Control"])
        expect(log.value.locator("body")).to_contain_text("1 failed")
        log.value.close()

        open_problem(tab, "IPC was dropped")
        act(tab, "Accept", "We no longer ship IPC")
        expect(tab.get_by_role("heading", level=1)).to_contain_text("No longer open")
        act(tab, "Undo", "Let me ask first")
        act(tab, "Accept", "They agree")
        expect(tab.locator("#activity li")).to_contain_text(["They agree", "ada undid", "undone"])

        open_problem(tab, "The screen is dark")
        act(tab, "Waive", "A new one is ordered")
        tab.get_by_role("link", name="Waivers", exact=True).click()
        expect(tab.get_by_role("row", name="A new one is ordered")).to_contain_text(re.compile("in (29|30) days"))
        assert faults_of(tab) == []

        open_problem(tab, "The sum is off")
        act(tab, "Bisect", "Who did it?")
        expect(tab.locator("section", has=tab.get_by_role("heading", name="Culprit", exact=True))).to_contain_text(
            "Break three things"
        )
        repository.commit("Mend the sum", {"tests/feature.py": FEATURE.format(False, False, 4)})
        act(tab, "Rerun its tests", "It should be mended")
        expect(tab.locator(".over")).to_contain_text("complete")
        expect(tab.locator("#activity")).to_contain_text("It should be mended")
        tab.locator("#fixed").get_by_role("link", name="The sum is off").click()
        expect(tab.locator(".over")).to_contain_text("fixed")
        tab.get_by_role("link", name="Overview", exact=True).click()
        expect(tab.locator(".news")).to_have_count(1)
        expect(tab.locator("#fixed")).to_contain_text("The sum is off")
    assert farm.outcomes() == {"test_sum": "passed"}
    farm.run_sample()


def test_a_sweep_is_started_and_its_job_cancelled(tab, farm, stocked):
    farm.write_suite("import time\ndef test_a(): pass\ndef test_b(): time.sleep(600)")
    sweep = f"name = 'yearly'\ncron = '0 0 29 2 *'\nsuites = ['sample.toml']\npython = '{PYTHON}'\nenv = 'local'"
    farm.write("farm.toml", f"[[sweep]]\n{sweep}")
    with serving(farm) as address:
        sign_in(tab, address, stocked)
        tab.get_by_label("Why").fill("A new driver")
        tab.get_by_role("button", name="Start it now").click()
        expect(tab.locator("#activity")).to_contain_text("ada started the sweep yearly")
        expect(tab.locator("#jobs")).to_contain_text("1 of 2")
        tab.get_by_role("link", name="sample", exact=True).click()
        act(tab, "Cancel this job", "It hangs")
        expect(tab.locator(".over")).to_contain_text("cancelled")
        expect(tab.locator("#activity li")).to_contain_text(["It hangs", "A new driver"])
        tab.goto("about:blank")
    assert farm.document("show")["jobs"][0]["counts"] == {"passed": 1, "not-run": 1}
