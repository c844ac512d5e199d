"""Results as SARIF, which code scanning services read."""

from collections.abc import Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from orchestrator.investigate.lint import LintFinding, LintReport
from orchestrator.investigate.lint.rules import RULES

Entry = dict[str, object]


def sarif_document(report: LintReport, root: Path | None = None) -> Entry:
    """Paths start at `root`, the checkout's, where their files lie in it."""
    results = [lint_result(it._replace(file=_from_root(it.file, root))) for it in report.findings]
    return sarif_log("farm lint", {name: rule.summary for name, rule in RULES.items()}, results, report.problems)


def sarif_log(tool: str, rules: Mapping[str, str], results: Sequence[Entry], problems: Sequence[str]) -> Entry:
    described = [{"id": name, "shortDescription": {"text": summary}} for name, summary in rules.items()]
    invocation = {
        "executionSuccessful": not problems,
        "toolExecutionNotifications": [{"level": "error", "message": {"text": text}} for text in problems],
    }
    run = {
        "tool": {"driver": {"name": tool, "version": version("cuda-farm"), "rules": described}},
        "invocations": [invocation],
        "results": list(results),
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def sarif_result(rule: str, level: str, text: str, file: str, line: int) -> Entry:
    path = Path(file)
    uri = path.as_uri() if path.is_absolute() else quote(file, errors="surrogateescape")
    location = {"artifactLocation": {"uri": uri}, "region": {"startLine": line}}
    return {"ruleId": rule, "level": level, "message": {"text": text}, "locations": [{"physicalLocation": location}]}


def lint_result(finding: LintFinding, level: str = "warning") -> Entry:
    return sarif_result(finding.rule, level, finding.message, finding.file, finding.line)


def _from_root(file: str, root: Path | None) -> str:
    path = Path(file).resolve()
    return path.relative_to(root).as_posix() if root and path.is_relative_to(root) else file
