"""The manual keeps up with the product."""

import re
import runpy
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from orchestrator.audit.findings.waiver_file import Waiver
from orchestrator.cli.main import COMMANDS, load_command
from orchestrator.config.files import models_in
from orchestrator.config.settings import Settings
from orchestrator.model.suite import Suite

ROOT = Path(__file__).parents[2]
DOCS = ROOT / "docs"
PAGES = [*sorted(ROOT.glob("*.md")), ROOT / "pytest_cuda_farm/README.md", *sorted(DOCS.rglob("*.md"))]
# Where a reader looks for a key: under the longest of these beginnings that it has. A sweep takes `farm run`'s choices.
HOMES = {
    "farm": ["reference/configuration.md"],
    "farm.build.": ["reference/environments.md#settings"],
    "farm.host.": ["guides/hosts.md"],
    "farm.slurm.": ["guides/clusters.md#slurm", "guides/clusters.md#drivers-and-mixed-nodes"],
    "farm.kubernetes.": ["guides/clusters.md#kubernetes", "guides/clusters.md#drivers-and-mixed-nodes"],
    "farm.sweep.": ["guides/sweeps.md", "reference/commands.md#choices"],
    "farm.notify.": ["guides/sweeps.md#notifications"],
    "farm.investigate.": ["guides/investigating.md#scratch-runs"],
    "farm.kernels.": ["reference/environments.md#kernel-caches"],
    "suite": ["reference/suites.md#reference"],
    "suite.source.": ["reference/suites.md#source"],
    "suite.install.": ["reference/suites.md#install"],
    "suite.pytest.": ["reference/suites.md#pytest"],
    "suite.known_failure.": ["guides/waivers.md#known-failures"],
    "suite.skips.meaning.": ["reference/claims.md#declaring-a-meaning"],
    "waiver": ["guides/waivers.md#waivers"],
}
FENCE = re.compile(r"(?s)```(\w*)\n(.*?)```")


def read(page):
    return page.read_text(encoding="utf-8")


def sections_of(page):
    """Each heading's text, with that of its subheadings, by the anchor that GitHub gives it."""
    text = read(page)
    outside_code = FENCE.sub(lambda found: " " * len(found[0]), text)
    headings = list(re.finditer(r"(?m)^(#+) (.*)", outside_code))
    sections = {"": text}
    for index, heading in enumerate(headings):
        end = next((later.start() for later in headings[index + 1 :] if len(later[1]) <= len(heading[1])), None)
        sections.setdefault(re.sub(r"[^\w -]", "", heading[2].lower()).replace(" ", "-"), text[heading.start() : end])
    return sections


def keys_of(model, table):
    for name, field in model.model_fields.items():
        key = f"{table}.{field.alias or name}"
        yield key
        for inner in models_in(field.annotation):
            yield from keys_of(inner, key)


def is_documented(key):
    """As code in the text, or as a key or table of a TOML example."""
    name = key.rpartition(".")[2].replace("_", "[_-]")
    homes = [home.partition("#") for home in HOMES[max(filter(key.startswith, HOMES), key=len)]]
    pattern = rf"(?m)`(--|\[*([\w.]+\.)?){name}[` .\]]|^ *({name} =|\[+([\w.]+\.)?{name}[.\]])"
    return any(re.search(pattern, sections_of(DOCS / file)[anchor]) for file, _, anchor in homes)


@pytest.mark.parametrize(("model", "file"), [(Settings, "farm"), (Suite, "suite"), (Waiver, "waiver")])
def test_every_setting_is_documented_in_its_own_section(model, file):
    assert [key for key in keys_of(model, file) if not is_documented(key)] == []


def test_a_mention_in_another_section_doesnt_count():
    assert is_documented("farm.slurm.partition")
    assert not is_documented("farm.kubernetes.partition")


def test_the_command_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "scripts/command-reference"))
    assert read(script["PAGE"]) == script["render"](), "run: .venv/bin/python scripts/command-reference"


def test_examples_use_commands_and_options_that_exist():
    options = {name: {flag for each in load_command(name).params for flag in each.opts} for name in COMMANDS}
    unknown = []
    for page in PAGES:
        for name, words in re.findall(r"(?m)(?:`|^ *(?:\$ )?)farm ([a-z]+)\b([^`#|\n]*)", code_of(page)):
            flags = set(re.findall(r"(?<= )--[a-z-]+", words.partition(" -- ")[0])) - {"--help", "--config"}
            if name not in options or flags - options[name]:
                unknown.append(f"{page.name}: farm {name}{words}")
    assert unknown == []


def code_of(page):
    text = read(page)
    return "\n".join([*(code for _, code in FENCE.findall(text)), *re.findall(r"`[^`]+`", FENCE.sub("", text))])


def test_the_readme_lists_every_page():
    readme = read(ROOT / "README.md")
    assert [page for page in DOCS.rglob("*.md") if f"({page.relative_to(ROOT).as_posix()})" not in readme] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_anchors_resolve_and_toml_examples_parse(page):
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", read(page)):
        target = page.parent / file if file else page
        assert target.exists(), file
        assert not anchor or anchor in sections_of(target), f"{file}#{anchor}"
    assert all(tomllib.loads(code) for kind, code in FENCE.findall(read(page)) if kind == "toml")


def test_pages_named_outside_the_manual_exist():
    folders = ["orchestrator", "dashboard", "benchmarks", "examples", "scripts", "suites", "tests"]
    kinds = {".py", ".toml", ".html", ".yaml"}
    files = [*ROOT.glob("*.yaml"), *(file for folder in folders for file in (ROOT / folder).rglob("*"))]
    named = {name for file in files if file.suffix in kinds for name in re.findall(r"docs/[\w/]+\.md", read(file))}
    assert named
    assert [name for name in named if not (ROOT / name).exists()] == []


@pytest.mark.parametrize(
    ("word", "shown"), [("--help", "Find the cause:"), ("--version", "cuda-farm"), ("rn", "'run'")]
)
def test_help_the_version_and_a_typo_load_no_command(word, shown):
    program = (
        "import atexit, sys; atexit.register(lambda: print(*sys.modules));"
        "from orchestrator.cli.main import main; main()"
    )
    done = subprocess.run([sys.executable, "-c", program, word], capture_output=True, text=True)
    assert shown in done.stdout + done.stderr
    assert "orchestrator.cli.main" in done.stdout
    assert not re.findall(r"orchestrator\.(?:cli\.commands|service|config)\S*", done.stdout)
