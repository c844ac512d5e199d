"""A suite's git history, in a repository in the farm's cache. The user's checkout is only ever read."""

import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from orchestrator.config.folders import Home
from orchestrator.environments.cache import READY, digest, exclusive, write_whole
from orchestrator.environments.sources.git import ask, git
from orchestrator.environments.sources.package_folders import find_folder
from orchestrator.environments.sources.snapshots import freeze_for_job
from orchestrator.environments.tools import redact
from orchestrator.model.commits import Commit
from orchestrator.model.errors import Unavailable
from orchestrator.model.job import COMMIT_LENGTH, Source
from orchestrator.model.suite import SourceTable, Suite

_FETCH_SECONDS = 900


@dataclass(frozen=True)
class History:
    """Revisions are full commit ids. Every method raises `Unavailable` where git can't answer."""

    origin: str
    """A URL, or the top of a local checkout."""
    prefix: str
    """Where the source lies in the repository: empty, or ending in a slash. The suite's `subdir` lies under it."""
    home: Home
    objects: Path | None = None
    """Those of a local checkout. They are borrowed, which takes no time and also works where some are missing."""

    @property
    def folder(self) -> Path:
        return self.home.cache / "histories" / digest(self.origin)

    def has(self, revision: str) -> bool:
        """Whether it has been fetched, with all its ancestors that the origin holds."""
        name = revision if self.objects else _ref(revision)
        return self.folder.is_dir() and bool(self._ask("rev-parse", "--verify", "--quiet", f"{name}^{{commit}}"))

    def fetch(self, revisions: Sequence[str], say: Callable[[str], None] = lambda _: None) -> None:
        """Asks the origin only for what the cache lacks."""
        with exclusive(self.folder):
            if not (self.folder / READY).exists():
                git(self.folder.parent, "init", "--quiet", "--bare", self.folder.name)
            (self.folder / READY).touch()
            if self.objects:
                self._borrow(self.objects)
            for revision in (it for it in revisions if not self.has(it)):
                if self.objects:
                    raise Unavailable(f"{self.origin} no longer has commit {revision[:COMMIT_LENGTH]}")
                say(f"fetching the history of {revision[:COMMIT_LENGTH]} from {redact(self.origin)}")
                options = ["--quiet", "--no-tags", "--update-shallow"]
                try:
                    self._git("fetch", *options, "--", self.origin, f"{revision}:{_ref(revision)}")
                except Unavailable as error:
                    what = f"commit {revision[:COMMIT_LENGTH]} can't be fetched from {redact(self.origin)}"
                    raise Unavailable(f"{what}: {error}") from error

    def _borrow(self, objects: Path) -> None:
        """Each time, since a shallow checkout may have been deepened."""
        write_whole(self.folder / "objects/info/alternates", f"{objects}\n")
        if (shallow := objects.with_name("shallow")).exists():
            write_whole(self.folder / "shallow", shallow.read_text(encoding="ascii"))
        else:
            (self.folder / "shallow").unlink(missing_ok=True)

    def is_shallow(self) -> bool:
        return (self.folder / "shallow").exists()

    def is_ancestor(self, earlier: str, later: str) -> bool:
        return self._ask("merge-base", "--is-ancestor", earlier, later) is not None

    def fork_of(self, one: str, other: str) -> str | None:
        """Their newest common ancestor."""
        return self._ask("merge-base", one, other)

    def between(self, earlier: str, later: str) -> list[Commit]:
        """Those that `later` has and `earlier` lacks. Each comes before its parents."""
        return self._log(later, f"^{earlier}")

    def commit(self, revision: str) -> Commit:
        return self._log("--max-count=1", revision)[0]

    def source_at(self, revision: str, suite: Suite, majors: Sequence[str] = ()) -> Source:
        """Laid out as a job of the suite takes it. `majors` are as for `find_folder`."""
        with self._checked_out(revision) as top:
            root = top / self.prefix
            if not root.is_dir():
                raise Unavailable(f"it has no folder {self.prefix}")
            table = suite.source or SourceTable(path=root)
            frozen = freeze_for_job(root, find_folder(root, suite, majors), table, self.home)
        return Source(folder=frozen, digest=frozen.name, revision=revision)

    @contextmanager
    def _checked_out(self, revision: str) -> Iterator[Path]:
        scratches = self.home.cache / "checkouts"
        scratches.mkdir(exist_ok=True)
        with exclusive(self.folder), tempfile.TemporaryDirectory(dir=scratches, prefix=".fetching-") as scratch:
            self._git("worktree", "prune")
            self._git("worktree", "add", "--quiet", "--detach", scratch, revision)
            yield Path(scratch)

    def _log(self, *which: str) -> list[Commit]:
        """Unlike the history that a job records, it has no limit and reads no trees."""
        layout = ["-z", "--format=%H%x00%P%x00%an%x00%s", "--encoding=UTF-8", "--no-show-signature"]
        words = iter(self._git("log", "--topo-order", *layout, *which, "--").split("\0"))
        rows = zip(words, words, words, words, strict=False)
        return [Commit(id_, tuple(parents.split()), author, subject) for id_, parents, author, subject in rows]

    def _git(self, *words: str) -> str:
        # The user's hooks are for their own repositories, and a clean-up in the background would outlive the lock.
        settings = ["-c", "core.hooksPath=/dev/null", "-c", "gc.auto=0", "-c", "maintenance.auto=false"]
        return git(self.folder, "--git-dir=.", *settings, *words, seconds=_FETCH_SECONDS)

    def _ask(self, *words: str) -> str | None:
        return ask(self.folder, "--git-dir=.", *words)


def _ref(revision: str) -> str:
    return f"refs/farm/{revision}"


def history_of(suite: Suite, source: Source | None, home: Home) -> History | None:
    """Where a job's source came from: its local checkout while that exists, or else the suite's repository.

    Nothing is fetched yet. None where the source isn't from git.
    """
    table = suite.source
    if not (source and source.revision):
        return None
    folder = (source.checkout and source.checkout.root) or (table and table.path)
    if folder and (top := ask(folder, "rev-parse", "--show-toplevel")):
        objects = Path(folder, git(folder, "rev-parse", "--git-path", "objects")).resolve()
        return History(top, git(folder, "rev-parse", "--show-prefix"), home, objects)
    return History(table.git, "", home) if table and table.git else None
