"""A lint report as SARIF, which code scanning services read."""

from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from orchestrator.investigate.lint import LintFinding, LintReport
from orchestrator.investigate.lint.rules import RULES


def sarif_document(report: LintReport) -> dict[str, object]:
    rules = [{"id": name, "shortDescription": {"text": rule.summary}} for name, rule in RULES.items()]
    invocation = {
        "executionSuccessful": not report.problems,
        "toolExecutionNotifications": [{"level": "error", "message": {"text": text}} for text in report.problems],
    }
    run = {
        "tool": {"driver": {"name": "farm lint", "version": version("cuda-farm"), "rules": rules}},
        "invocations": [invocation],
        "results": [_result(finding) for finding in report.findings],
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _result(finding: LintFinding) -> dict[str, object]:
    path = Path(finding.file)
    uri = path.as_uri() if path.is_absolute() else quote(finding.file, errors="surrogateescape")
    location = {"artifactLocation": {"uri": uri}, "region": {"startLine": finding.line}}
    return {
        "ruleId": finding.rule,
        "level": "warning",
        "message": {"text": finding.message},
        "locations": [{"physicalLocation": location}],
    }
