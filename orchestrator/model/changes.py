"""What changed before a finding, and what people have attached to it."""

from dataclasses import dataclass
from enum import StrEnum

from orchestrator.model.origins import COMMIT_SHOWN


@dataclass(frozen=True)
class Change:
    commit: str
    author: str
    subject: str
    url: str | None
    touches: tuple[str, ...]
    """Those of the finding's files that it changed, from the repository's root."""

    @property
    def title(self) -> str:
        return f'{self.commit[:COMMIT_SHOWN]} "{self.subject}" by {self.author}'


@dataclass(frozen=True)
class Changes:
    """The commits that a finding's first run had and its baseline lacked."""

    good: str
    bad: str
    url: str | None
    """The forge's comparison of the two."""
    count: int
    """Of all that are known, listed or not."""
    touching: int
    """How many of those changed the finding's files."""
    complete: bool
    """False where there may be more than `count`."""
    note: str | None
    """Why it isn't complete, or that `bad` doesn't descend from `good`."""
    commits: tuple[Change, ...]
    """Those that touch the finding's files first, then the newest first. A long list is cut."""

    @property
    def extent(self) -> str:
        if not self.count:
            return "no new commits" if self.complete else "unknown commits"
        number = f"{'' if self.complete else 'at least '}{self.count:,} commit{'s' if self.count > 1 else ''}"
        return f"{number}, {self.touching:,} touching its files" if self.touching else number

    @property
    def summary(self) -> str:
        """In a line. It names a commit only where there is a reason to suspect it."""
        if self.count == 1 and self.complete:
            return self.commits[0].title
        if not (self.count or self.complete):
            return f"unknown: {self.note}"
        named = f"{':' if self.touching == 1 else ', such as'} {self.commits[0].title}" if self.touching else ""
        return f"{self.extent}{named}" + (f" ({self.note})" if self.note else "")


class AttachmentKind(StrEnum):
    """Each is a field of a finding's evidence."""

    ISSUE = "issue"
    ASSIGNEE = "assignee"


@dataclass(frozen=True)
class Attachment:
    value: str
    """An issue's http(s) URL, or an assignee's name."""
    by: str
    at: str
    """ISO 8601."""
