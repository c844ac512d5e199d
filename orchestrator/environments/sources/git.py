"""Runs git, and tells what it shows of a checkout, such as the published version that it belongs with."""

import contextlib
import os
import subprocess
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath

from packaging.version import InvalidVersion, Version

from orchestrator.environments.sources.package_folders import PackageFolder
from orchestrator.environments.tools import complaint
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import COMMIT_LENGTH, Checkout
from orchestrator.model.suite import SourceTable

# A hook that calls the farm has these set for its own repository.
_BOUND_TO_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "refs/heads/main", "refs/heads/master")
_SPARSE, _LINK, _SUBMODULE = "S ", " 120000 ", " 160000 "
COMMITS_RECORDED = 200
MAX_TOUCHED = 500


class NoAnswer(Unavailable):
    """Git ran out of time."""


class GitRefusal(Unavailable):
    """Git won't read a checkout that is there."""


def git(folder: Path, *words: str, seconds: float = 60) -> str:
    variables = {name: value for name, value in os.environ.items() if name not in _BOUND_TO_A_REPOSITORY}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), *words],
            env=variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=seconds,
        )
    except FileNotFoundError as error:
        raise Unavailable("git isn't installed") from error
    except subprocess.TimeoutExpired as error:
        raise NoAnswer(f"git got no answer in {seconds:g} s") from error
    if done.returncode:
        raise Unavailable(complaint(done.stderr).removeprefix("fatal: "))
    return done.stdout.strip()


def ask(folder: Path, *words: str) -> str | None:
    """None where git has no answer, as outside a checkout."""
    try:
        return git(folder, *words)
    except Unavailable:
        return None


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
    commits = (ask(folder, "rev-list", f"--max-count={COMMITS_RECORDED}", "HEAD") or "").split()
    return Checkout(
        commits=tuple(commit[:COMMIT_LENGTH] for commit in commits),
        touched=_touched(folder),
        withheld=tuple(sorted(set(_withheld(folder)))),
        root=root,
    )


def _touched(folder: Path) -> tuple[str, ...] | None:
    tips = [tip for name in _DEFAULT_BRANCHES if (tip := ask(folder, "rev-parse", "--verify", "--quiet", name))]
    fork = ask(folder, "merge-base", "HEAD", *tips) if tips else None
    listing = ask(folder, "diff", "--name-only", "--relative", "--no-renames", "-z", fork, "--") if fork else None
    if listing is None or listing.count("\0") > MAX_TOUCHED:
        return None
    return tuple(filter(None, listing.split("\0")))


def _withheld(folder: Path) -> Iterator[str]:
    for entry in (ask(folder, "ls-files", "-t", "--stage", "-z") or "").split("\0"):
        head, _, name = entry.partition("\t")
        if head.startswith(_SPARSE) and not os.path.exists(folder / name):
            # The outermost folder that is missing stands for all of its files.
            steps = (*reversed(PurePosixPath(name).parents), PurePosixPath(name))
            yield next(str(step) for step in steps if not os.path.exists(folder / step))
        elif (_LINK in head and os.path.islink(folder / name) and not os.path.exists(folder / name)) or (
            _SUBMODULE in head and not any((folder / name).glob("*"))
        ):
            yield name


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
