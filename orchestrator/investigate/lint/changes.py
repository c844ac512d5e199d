"""The lint findings that a change brings: those of its files that their earlier versions lack."""

import filecmp
import re
from collections import Counter
from importlib.util import decode_source
from pathlib import Path

from orchestrator.investigate.lint import LintFinding, lint_paths

_TEST_CODE = re.compile(r"(^|[/_])(tests?|testing|conftest)([/_.]|$)")


def new_findings(before: Path, after: Path) -> list[LintFinding]:
    """With paths from `after`. A finding is known by its rule and its line's text, so moving one brings nothing."""
    known = Counter(likeness for likeness, _ in _findings(before, after))
    new = []
    for likeness, finding in _findings(after, before):
        known[likeness] -= 1
        if known[likeness] < 0:
            new.append(finding)
    return new


def _findings(root: Path, other: Path) -> list[tuple[tuple[str, str], LintFinding]]:
    """Of the test code under `root` that differs from that under `other`."""
    changed = [
        root / file
        for file in (path.relative_to(root) for path in root.rglob("*.py") if path.is_file())
        if _TEST_CODE.search(file.as_posix())
        if not ((other / file).is_file() and filecmp.cmp(root / file, other / file, shallow=False))
    ]
    found = []
    for finding in lint_paths(changed).findings:
        path = Path(finding.file)
        text = decode_source(path.read_bytes()).split("\n")[finding.line - 1].partition("#")[0]
        found.append(((finding.rule, "".join(text.split())), finding._replace(file=path.relative_to(root).as_posix())))
    return found
