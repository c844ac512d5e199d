"""What git shows of a checkout: its commits, its own changes, and the files that it lacks."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

from ..journal import CheckoutRecord, LoggedCommit

COMMIT_LENGTH = 12
COMMITS_RECORDED = 200
MAX_TOUCHED = 500
MAX_FILES_OF_A_COMMIT = 100
MAX_TEXT = 200

# A hook that calls the farm has these set for its own repository.
_BOUND_TO_A_REPOSITORY = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR")
_DEFAULT_BRANCHES = ("origin/HEAD", "origin/main", "refs/heads/main", "refs/heads/master")
_SPARSE, _LINK, _SUBMODULE = "S ", " 120000 ", " 160000 "
# The user's settings mustn't change the form of the output.
_LOG = ("-c", "log.showRoot=false", "-c", "diff.relative=false", "-c", "log.showSignature=false", "log")


def run_git(folder: Path, *words: str, seconds: float = 60) -> subprocess.CompletedProcess[str]:
    variables = {name: value for name, value in os.environ.items() if name not in _BOUND_TO_A_REPOSITORY}
    variables |= {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0"}
    return subprocess.run(
        ["git", "-C", str(folder), *words],
        env=variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
        timeout=seconds,
    )


def ask(folder: Path, *words: str) -> str | None:
    """None where git has no answer, as outside a checkout."""
    try:
        done = run_git(folder, *words)
    except (OSError, subprocess.TimeoutExpired):
        return None
    return None if done.returncode else done.stdout.strip()


def head_of(folder: Path) -> str | None:
    """None also for a folder that lies in a checkout and isn't part of it."""
    return ask(folder, "rev-parse", "HEAD") if ask(folder, "ls-tree", "--name-only", "HEAD") else None


def is_dirty(folder: Path) -> bool:
    """Of untracked files only Python ones count, so that a report saved in the checkout doesn't."""
    return bool(
        ask(folder, "status", "--porcelain", "--untracked-files=no")
        or ask(folder, "ls-files", "--others", "--exclude-standard", "*.py")
    )


def read_checkout(folder: Path) -> CheckoutRecord:
    """`folder` is the one in which pytest runs."""
    commits = (ask(folder, "rev-list", f"--max-count={COMMITS_RECORDED}", "HEAD") or "").split()
    # A clone of depth 1 still knows which commits it was made from.
    shortened = dict.fromkeys(commit[:COMMIT_LENGTH] for commit in (*commits, *parents_of(folder, "HEAD")))
    return CheckoutRecord(tuple(shortened), _touched(folder), tuple(sorted(set(_withheld(folder)))))


def parents_of(folder: Path, commit: str) -> tuple[str, ...]:
    """From the object itself, since git's other commands hide them at the edge of a shallow clone."""
    header = (ask(folder, "cat-file", "commit", commit) or "").partition("\n\n")[0]
    return tuple(line.removeprefix("parent ") for line in header.split("\n") if line.startswith("parent "))


def read_log(folder: Path, *revisions: str) -> list[LoggedCommit]:
    """The latest commits, with the files that each changed. It reads trees and no file, so a partial clone will do."""
    options = f"--max-count={COMMITS_RECORDED}", "--encoding=UTF-8", "--name-only", "--no-renames", "-z"
    listing = ask(folder, *_LOG, *options, "--format=%x00/%H %ct %P%n%aN%n%s", *revisions, "--") or ""
    commits = []
    # No path starts with a slash.
    for entry in listing.split("\0/")[1:]:
        header, _, names = entry.partition("\0")
        numbers, author, subject = header.split("\n", 2)
        commit, time, *parents = numbers.split()
        files = tuple(filter(None, names.removeprefix("\n").split("\0")))
        commits.append(
            LoggedCommit(
                id=commit,
                parents=tuple(parents) or parents_of(folder, commit),
                time=int(time),
                author=author[:MAX_TEXT],
                subject=subject[:MAX_TEXT],
                files=files if parents and len(files) <= MAX_FILES_OF_A_COMMIT else None,
            )
        )
    return commits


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
