"""What a job tested: its commit, where that can be seen, and what a report tells of its source."""

import re
from dataclasses import dataclass, field
from typing import Annotated, Any
from urllib.parse import urlsplit, urlunsplit

from pydantic import AfterValidator

from orchestrator.model.errors import BadInput
from orchestrator.model.job import Checkout, JobSpec, Source
from orchestrator.model.value import Value
from pytest_cuda_farm.journal import LoggedCommit
from pytest_cuda_farm.source.origin import GITLAB, forge_of, web_address

COMMIT_SHOWN = 7
MAX_URL_LENGTH = 2000
_COMMIT = re.compile(r"[0-9a-fA-F]{7,64}")
_COMMIT_PAGES = {GITLAB: "-/commit", "bitbucket": "commits"}
_COMPARISONS = {GITLAB: "-/compare", "github": "compare"}


def as_commit(text: str | None) -> str | None:
    return text.lower() if text and _COMMIT.fullmatch(text) else None


def as_link(text: str | None) -> str | None:
    """An http(s) URL without its user and password. None for anything else."""
    if not text or len(text) > MAX_URL_LENGTH or not text.isprintable() or re.search(r'[\s<>"\\`]', text):
        return None
    try:
        parts = urlsplit(text)
        is_web = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        return None
    return urlunsplit(parts._replace(netloc=parts.netloc.rpartition("@")[2])) if is_web else None


def checked_commit(option: str, text: str) -> str:
    if not (commit := as_commit(text.strip())):
        raise BadInput(f"{option} {text!r:.80}: give 7 to 64 hexadecimal digits, as `git rev-parse HEAD` prints")
    return commit


def checked_link(option: str, text: str) -> str:
    """The message leaves the text out, since it may hold a password."""
    if not (link := as_link(text.strip())):
        raise BadInput(f"{option}: give an http:// or https:// URL of up to {MAX_URL_LENGTH:,} characters, no spaces")
    return link


def same_commit(one: str, other: str) -> bool:
    """Either may be shortened."""
    return one.startswith(other) or other.startswith(one)


_Commit = Annotated[str | None, AfterValidator(as_commit)]
_Link = Annotated[str | None, AfterValidator(as_link)]


class Origin(Value):
    """It may come from a report or another farm, so what is no commit or no link is dropped."""

    commit: _Commit = None
    dirty: bool = False
    """The files differed from the commit's."""
    head: _Commit = None
    """The head of the pull request, where `commit` is the merge that the forge made of it."""
    repository: _Link = None
    forge: str | None = None
    url: _Link = None
    """The CI job."""
    folder: str = "."
    """Where test ids start, from the repository's root."""
    definitions: str | None = None
    codeowners: str | None = None
    """The keys under which these two are stored. The definitions of a job that the farm ran go by its lock."""

    @classmethod
    def of_job(cls, spec: JobSpec | None, source: Source) -> "Origin":
        table, checkout = spec and spec.suite.source, source.checkout or Checkout()
        repository = checkout.repository or web_address((table and table.git) or "")
        return cls(
            commit=source.revision,
            dirty=checkout.dirty,
            repository=repository,
            forge=forge_of(repository),
            folder=checkout.folder or (table.subdir if table else "."),
        )

    @property
    def title(self) -> str:
        """`0801aaa`, with `+` for uncommitted changes. Empty where the commit is unknown."""
        return f"{self.commit[:COMMIT_SHOWN]}{'+' if self.dirty else ''}" if self.commit else ""

    @property
    def description(self) -> str:
        merge = f", a merge of {self.head[:COMMIT_SHOWN]}" if self.head else ""
        changes = " with uncommitted changes" if self.dirty else ""
        return f"{self.commit[:COMMIT_SHOWN]}{changes}{merge}" if self.commit else ""

    @property
    def commit_url(self) -> str | None:
        return self.link_to(self.commit) if self.commit else None

    def link_to(self, commit: str) -> str | None:
        page = _COMMIT_PAGES.get(self.forge or "", "commit")
        return f"{self.repository}/{page}/{commit}" if self.repository and as_commit(commit) else None

    def link_between(self, earlier: str, later: str) -> str | None:
        page = _COMPARISONS.get(self.forge or "")
        is_known = self.repository and page and as_commit(earlier) and as_commit(later)
        return f"{self.repository}/{page}/{earlier}...{later}" if is_known else None

    def joined(self, later: "Origin") -> "Origin":
        """Of two shards of one job. The later fills in what this one lacks."""
        if self.commit and later.commit and not same_commit(self.commit, later.commit):
            raise BadInput(
                f"it tested commit {later.commit:.12}, but the job's other reports tested {self.commit:.12}, "
                "so they aren't shards of one session; give each commit its own --label"
            )
        known = later.model_dump(exclude_defaults=True) | self.model_dump(exclude_defaults=True)
        return Origin(**known | {"commit": max(self.commit or "", later.commit or "", key=len)})


NO_ORIGIN = Origin()


@dataclass(frozen=True)
class Tested:
    """What the plugin's report tells of the source. A job that the farm runs has the source itself."""

    origin: Origin = NO_ORIGIN
    checkout: Checkout | None = None
    definitions: dict[str, Any] | None = None
    """Valid `Definitions`."""
    commits: list[LoggedCommit] = field(default_factory=list)
    codeowners: tuple[str, str] | None = None
    """The file's place and its text."""

    def joined(self, later: "Tested") -> "Tested":
        return Tested(
            self.origin.joined(later.origin),
            self.checkout or later.checkout,
            (later.definitions or {}) | (self.definitions or {}) or None,
            self.commits or later.commits,
            self.codeowners or later.codeowners,
        )
