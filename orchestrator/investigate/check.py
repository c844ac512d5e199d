"""The merge base of a checkout, in a folder of the farm's own. The checkout is only read."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from orchestrator.audit.findings.waiver_file import RepoAcceptance, load_acceptances
from orchestrator.environments.sources.git import ask, checkout_of, git
from orchestrator.model.errors import BadInput, Unavailable

_COPY_SECONDS = 900
_SUBMODULE = "160000 commit "


@dataclass(frozen=True)
class Base:
    checkout: Path
    commit: str
    folder: Path
    """Holds the commit's files."""

    def counterpart(self, path: Path) -> Path | None:
        """Where a path of the checkout was at the base. None for one outside it."""
        path = path.resolve()
        return self.folder / path.relative_to(self.checkout) if path.is_relative_to(self.checkout) else None

    def acceptances(self, waivers: Path) -> tuple[RepoAcceptance, ...]:
        """Those that the checkout's file had at the base. A fault there may be what the change mends."""
        with suppress(BadInput):
            return load_acceptances(earlier) if (earlier := self.counterpart(waivers)) else ()
        return ()


def changed_checkout(here: Path, inputs: Sequence[Path]) -> Path:
    """Of the checkouts that the jobs read, the one that the command runs in, or else the first."""
    checkouts = list(filter(None, map(checkout_of, inputs)))
    if not checkouts:
        raise BadInput(
            "--base: nothing that these suites test lies in a git checkout; "
            "name the change with --source SUITE=PATH, --with FOLDER or a suite file's [source] path"
        )
    own = checkout_of(here)
    return own if own and own in checkouts else checkouts[0]


def copy_base(checkout: Path, ref: str, folder: Path) -> Base:
    is_shallow = git(checkout, "rev-parse", "--is-shallow-repository") == "true"
    deepen = "this clone is shallow, so fetch the whole history (git fetch --unshallow, or fetch-depth: 0 on GitHub)"
    try:
        tip = git(checkout, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}")
    except Unavailable as error:
        known = ask(checkout, "rev-parse", "--verify", "--quiet", f"refs/remotes/origin/{ref}")
        fix = f"try origin/{ref}" if known else f"{deepen} and that branch" if is_shallow else "fetch it"
        raise BadInput(f"--base {ref}: no such branch or commit in {checkout} (git: {error}); {fix}") from error
    try:
        commit = git(checkout, "merge-base", tip, "HEAD")
    except Unavailable as error:
        said = f" (git: {error})" if str(error) else ""
        fix = deepen if is_shallow else "name the branch that the change started from"
        raise BadInput(f"--base {ref}: shares no history with HEAD{said}; {fix}") from error
    _copy(checkout, commit, folder)
    return Base(checkout, commit, folder.resolve())


def _copy(checkout: Path, commit: str, folder: Path) -> None:
    """A clone, since a worktree would be registered in the checkout and an archive may leave out the tests."""
    git(checkout, "clone", "--quiet", "--shared", "--no-checkout", ".", str(folder), seconds=_COPY_SECONDS)
    git(folder, "checkout", "--quiet", "--detach", commit, seconds=_COPY_SECONDS)
    for entry in git(folder, "ls-tree", "-r", "-z", commit).split("\0"):
        head, _, path = entry.partition("\t")
        if head.startswith(_SUBMODULE) and (checkout / path / ".git").exists():
            _copy(checkout / path, head.removeprefix(_SUBMODULE), folder / path)
