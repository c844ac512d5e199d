"""What most views are made of: queries, pages of long lists, and briefs of runs and jobs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, model_validator

from orchestrator.model.environment import short_names
from orchestrator.model.job import Status
from orchestrator.model.records import Job, Run, RunKind
from orchestrator.model.results import Outcome
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.store import runs
from orchestrator.store.database import Connection

Item = TypeVar("Item")
PAGE_SIZE = 100
MAX_PAGE = 100_000


class Query(BaseModel):
    """The parameters of a page's URL."""

    model_config = ConfigDict(frozen=True, use_attribute_docstrings=True, str_max_length=20_000)

    @model_validator(mode="before")
    @classmethod
    def _blank_is_unset(cls, given: Any) -> Any:
        """A form also sends the fields that were left empty."""
        return {name: value for name, value in given.items() if value != ""} if isinstance(given, dict) else given


class Paged(Query):
    page: int = Field(1, ge=1, le=MAX_PAGE)


class Searched(Paged):
    q: str = ""
    """Words that must all occur, in any case."""

    def finds(self, *texts: str | None) -> bool:
        joined = "\n".join(filter(None, texts)).casefold() if self.q else ""
        return all(word in joined for word in self.q.casefold().split())


@dataclass(frozen=True)
class View:
    format: int = field(default=FORMAT_VERSION, kw_only=True)


@dataclass(frozen=True)
class Paging:
    page: int
    size: int
    more: bool
    total: int | None = None
    """Unknown for lists that reach back through history."""


def page_of(items: Sequence[Item], page: int, size: int = PAGE_SIZE) -> tuple[list[Item], Paging]:
    return list(items[(page - 1) * size : page * size]), Paging(page, size, page * size < len(items), len(items))


@dataclass(frozen=True)
class RunBrief:
    id: int
    label: str | None
    branch: str
    kind: RunKind
    started_at: datetime

    @classmethod
    def of(cls, run: Run) -> "RunBrief":
        return cls(run.id, run.label, run.branch, run.kind, run.started_at)


@dataclass(frozen=True)
class JobBrief:
    id: int
    run: RunBrief
    suite: str
    environment: str
    short_environment: str
    """Without the axes that its neighbours in the view share."""
    status: Status
    detail: str
    partial: bool
    counts: dict[Outcome, int]


def job_briefs(connection: Connection, shown: Sequence[Job]) -> list[JobBrief]:
    its_runs = runs.runs_by_id(connection, [job.run_id for job in shown])
    short = short_names([job.environment for job in shown])
    return [
        JobBrief(
            id=job.id,
            run=RunBrief.of(its_runs[job.run_id]),
            suite=job.suite,
            environment=job.environment.name,
            short_environment=short[job.environment.name],
            status=job.status,
            detail=job.detail,
            partial=job.partial,
            counts=job.counts,
        )
        for job in shown
    ]
