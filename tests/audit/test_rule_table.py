"""A rule is one file and one line in the table."""

import ast
from pathlib import Path

import pytest

import dashboard
import orchestrator
from orchestrator.audit import rules
from orchestrator.audit.rules import RULES
from tests.audit.conftest import lasting

FOLDER = Path(rules.__file__).parent
MODULES = {type(rule).__module__ for rule in RULES.values()}
# These are also a job's status and keys of documents.
PLAIN_WORDS = {"incomplete", "contradicted", "moved"}


def test_each_file_is_one_rule_of_the_table():
    files = {path.stem for path in FOLDER.glob("*.py")} - {"__init__", "rule"}
    assert files == {name.replace("-", "_") for name in RULES} == {name.rpartition(".")[2] for name in MODULES}


def naming_a_rule(code):
    for node in ast.walk(ast.parse(code)):
        if isinstance(node, ast.ImportFrom):
            yield from MODULES & {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
        elif isinstance(node, ast.Constant) and node.value in RULES.keys() - PLAIN_WORDS:
            yield node.value
        elif isinstance(node, ast.Compare | ast.Subscript) and "rule" in ast.unparse(node).lower():
            yield from (it.value for it in ast.walk(node) if isinstance(it, ast.Constant) and it.value in PLAIN_WORDS)


@pytest.mark.parametrize(
    "code", ['x = "new-skip"', 'it.rule == "moved"', 'RULES["moved"]', "from orchestrator.audit.rules import flaky"]
)
def test_naming_a_rule_is_noticed(code):
    assert list(naming_a_rule(code))


def test_no_other_file_names_a_rule():
    paths = [path for package in (orchestrator, dashboard) for path in Path(package.__file__).parent.rglob("*.py")]
    named = {str(path): list(naming_a_rule(path.read_bytes())) for path in paths if path.parent != FOLDER}
    assert {path: names for path, names in named.items() if names} == {}


@pytest.mark.usefixtures("shrunk")
@pytest.mark.parametrize("branch", ["main", "topic"])
def test_a_pass_leaves_a_rules_own_baseline_alone(nights, branch):
    nights.add({"x": lasting(5)})
    for _ in range(3):
        assert nights.flagged(nights.add({"x": lasting(1)}, branch=branch)) == {"shrunk": {"x"}}
    assert nights.flagged(nights.add({"x": lasting(5)}, branch=branch)) == {}


@pytest.mark.usefixtures("shrunk")
@pytest.mark.parametrize("branch", ["main", "topic"])
def test_an_acceptance_resets_only_its_own_rules_baseline(nights, branch):
    def night(outcome):
        return nights.add({"x": outcome}, branch=branch)

    nights.add({"x": lasting(5)})
    nights.accept(night("skipped"), "new-skip")
    shorter = night(lasting(1))
    assert nights.flagged(shorter) == {"shrunk": {"x"}}
    nights.accept(shorter, "shrunk")
    assert nights.flagged(night(lasting(1))) == {}
    assert nights.flagged(night("skipped")) == {"new-skip": {"x"}}
