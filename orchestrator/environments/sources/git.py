"""Runs git, and tells what it shows of a checkout, such as the published version that it belongs with."""

import contextlib
import os
import subprocess
from collections.abc import Iterable
from pathlib import Path

from packaging.version import InvalidVersion, Version

from orchestrator.environments.sources.package_folders import PackageFolder
from orchestrator.environments.tools import complaint
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import Checkout
from orchestrator.model.suite import SourceTable
from pytest_cuda_farm.source.git import ask as ask
from pytest_cuda_farm.source.git import read_checkout, run_git
from pytest_cuda_farm.source.origin import origin_in_git


class NoAnswer(Unavailable):
    """Git ran out of time."""


class GitRefusal(Unavailable):
    """Git won't read a checkout that is there."""


def git(folder: Path, *words: str, seconds: float = 60) -> str:
    try:
        done = run_git(folder, *words, seconds=seconds)
    except FileNotFoundError as error:
        raise Unavailable("git isn't installed") from error
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"git got no answer in {seconds:g} s") from error
    if done.returncode:
        raise Unavailable(complaint(done.stderr).removeprefix("fatal: "))
    return done.stdout.strip()


def checkout_of(folder: Path) -> Path | None:
    """None outside a checkout. Where git refuses one, as for dubious ownership, raises its own words."""
    try:
        return Path(git(folder, "rev-parse", "--show-toplevel")).resolve()
    except Unavailable as error:
        marks = (outer / ".git" for outer in (folder.resolve(), *folder.resolve().parents))
        if os.path.isdir(folder) and any(os.path.isfile(it) or os.path.isfile(it / "HEAD") for it in marks):
            raise GitRefusal(f"git can't read {folder}: {error}") from error
        return None


def describe_checkout(folder: Path, root: Path | None = None) -> Checkout:
    """`folder` is the one in which pytest runs."""
    origin = origin_in_git(folder, root or folder)
    told = {"dirty": origin.dirty, "repository": origin.repository, "folder": origin.folder}
    return Checkout(**vars(read_checkout(folder)) | told, root=root)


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
