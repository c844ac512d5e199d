"""The manual keeps up with the product."""

import re
import tomllib
from pathlib import Path

import pytest

from orchestrator.cli.main import COMMANDS, load_command
from orchestrator.config.files import models_in
from orchestrator.config.settings import Settings
from orchestrator.model.suite import Suite

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)


def keys_of(model):
    for name, field in model.model_fields.items():
        yield field.alias or name
        for inner in models_in(field.annotation):
            yield from keys_of(inner)


def anchors_of(page):
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text(encoding="utf-8"))
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_and_option_is_documented(name):
    command = load_command(name)
    options = [max(option.opts, key=len) for option in command.params if not getattr(option, "hidden", False)]
    assert f"farm {name}" in MANUAL
    assert [option for option in options if option.startswith("--") and option not in MANUAL] == []


@pytest.mark.parametrize("model", [Settings, Suite])
def test_every_setting_is_documented(model):
    assert sorted({key for key in keys_of(model) if not re.search(rf"(?m)(^|[`\[.]){key}\b", MANUAL)}) == []


def test_the_readme_lists_every_page():
    assert [
        page.name for page in PAGES[1:] if f"({page.relative_to(ROOT)})" not in PAGES[0].read_text(encoding="utf-8")
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_toml_examples_parse(page):
    text = page.read_text(encoding="utf-8")
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", text):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors_of(target)
    assert all(map(tomllib.loads, re.findall(r"(?s)```toml\n(.*?)```", text)))
