"""Tells which published version of a package a checkout belongs with."""

import contextlib
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from orchestrator.environments.git import ask
from orchestrator.environments.package_folders import PackageFolder
from orchestrator.model.suite import SourceTable


def release_of(root: Path, folder: PackageFolder, table: SourceTable, revision: str | None) -> str | None:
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
    earlier += _noted_versions(root / folder.path, table)
    # Where each CUDA major has a line of releases, one history holds the tags of all.
    line = f"{folder.major}."
    if any(version.startswith(line) for version in exact + earlier):
        exact, earlier = ([it for it in versions if it.startswith(line)] for versions in (exact, earlier))
    return _newest(exact) or _newest(earlier)


def _noted_versions(folder: Path, table: SourceTable) -> list[str]:
    if not table.release_notes:
        return []
    pattern = folder / table.release_notes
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
