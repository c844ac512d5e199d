"""Finds, without importing it, test code that would hide a regression behind a skip, an xfail or an empty pass."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from orchestrator.investigate.lint.files import python_files, read_module
from orchestrator.investigate.lint.project import Projects
from orchestrator.investigate.lint.rules import RULES
from orchestrator.model.errors import BadInput


class LintFinding(NamedTuple):
    file: str
    line: int
    rule: str
    message: str


@dataclass
class LintReport:
    checked: int = 0
    findings: list[LintFinding] = field(default_factory=list)
    suppressed: int = 0
    problems: list[str] = field(default_factory=list)
    """Why a file or folder wasn't checked; each names it."""


def lint_paths(paths: Iterable[Path]) -> LintReport:
    files, problems = python_files(paths)
    report, projects = LintReport(problems=problems), Projects()
    for path in files:
        try:
            _lint_file(path, projects, report)
        except BadInput as error:
            report.problems.append(str(error))
    report.findings.sort()
    report.problems = list(dict.fromkeys(report.problems))
    return report


def _lint_file(path: Path, projects: Projects, report: LintReport) -> None:
    module, project = read_module(path), projects.of(path)
    for name, rule in RULES.items():
        for node, message in rule.check(module, project):
            if module.suppresses(name, node):
                report.suppressed += 1
            else:
                report.findings.append(LintFinding(path.as_posix(), node.lineno, name, message))
    report.checked += 1
