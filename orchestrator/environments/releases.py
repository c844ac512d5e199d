"""Tells which published version of a package a local checkout belongs with."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from orchestrator.environments.git import ask
from orchestrator.model.suite import SourceTable


def release_of(root: Path, table: SourceTable, revision: str | None) -> str | None:
    """The release at this very commit; otherwise the newest one that the history or the release notes show."""
    tag = table.ref if table.ref and "{version}" in table.ref else None
    exact = [version for version, commit in table.releases.items() if commit == revision]
    earlier = []
    if revision:
        earlier = [
            version
            for version, commit in table.releases.items()
            if ask(root, "merge-base", "--is-ancestor", commit, "HEAD") is not None
        ]
    if revision and tag:
        exact += _versions_in((ask(root, "tag", "--points-at", "HEAD") or "").split(), tag)
        earlier += _versions_in((ask(root, "tag", "--merged", "HEAD") or "").split(), tag)
    return _newest(exact) or _newest(earlier + _noted_versions(root, table))


def _noted_versions(root: Path, table: SourceTable) -> list[str]:
    if not table.release_notes:
        return []
    pattern = root / table.subdir / table.release_notes
    return _versions_in((path.name for path in pattern.parent.glob("*")), pattern.name)


def _versions_in(names: Iterable[str], pattern: str) -> list[str]:
    before, _, after = pattern.partition("{version}")
    fitting = (name for name in names if name.startswith(before) and name.endswith(after))
    return [name.removeprefix(before).removesuffix(after) for name in fitting]


def _newest(texts: Iterable[str]) -> str | None:
    versions = []
    for text in texts:
        with contextlib.suppress(InvalidVersion):
            versions.append(Version(text))
    final = [version for version in versions if not version.is_prerelease]
    return str(max(final)) if final else None
