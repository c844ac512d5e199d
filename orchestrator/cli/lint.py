"""`farm lint`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json
from orchestrator.cli.text import counted
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.investigate.lint import LintReport


def lint(
    paths: Annotated[list[Path], typer.Argument(metavar="PATH...", help="Python files, or folders of them.")],
    as_json: Json = False,
    sarif: Annotated[bool, typer.Option("--sarif", help="Print SARIF, for code scanning.")] = False,
) -> None:
    """Find test code that would hide a regression, statically."""
    from orchestrator.cli.terminal import print_json, say
    from orchestrator.investigate.lint import lint_paths
    from orchestrator.investigate.lint.documents import lint_document, sarif_document

    if as_json and sarif:
        raise BadInput("--json and --sarif are two formats; choose one")
    report = lint_paths(paths)
    if as_json or sarif:
        print_json(sarif_document(report) if sarif else lint_document(report))
    else:
        _print(report)
    for problem in report.problems:
        say(f"farm: {problem}", stderr=True)
    raise typer.Exit(BadInput.exit_code if report.problems else int(bool(report.findings)))


def _print(report: "LintReport") -> None:
    from orchestrator.cli.terminal import say, styled

    for finding in report.findings:
        say(styled(f"{finding.file}:{finding.line}: ", "bold"), styled(finding.rule, "yellow"), f": {finding.message}")
    summary = f"{counted(len(report.findings), 'finding')} in {counted(report.checked, 'file')}"
    if report.suppressed:
        summary += f", {report.suppressed} suppressed"
    say(f"{summary}; some files weren't checked." if report.problems else f"{summary}.")
