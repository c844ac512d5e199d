"""Queries on what jobs tested: their origins, and the commits and CODEOWNERS files that those name."""

import hashlib
from collections.abc import Iterable

from sqlalchemy import Connection, select
from sqlalchemy.dialects.sqlite import insert

from orchestrator.model.job import Checkout
from orchestrator.model.origins import Origin, as_commit
from orchestrator.store.columns import Packing
from orchestrator.store.schema import codeowners, commits, origins
from pytest_cuda_farm.journal import LoggedCommit

_COMMIT = Packing(LoggedCommit)
_CODEOWNERS: Packing[tuple[str, str]] = Packing(tuple[str, str])


def put_origin(connection: Connection, job_id: int, origin: Origin, checkout: Checkout | None = None) -> None:
    """Without `checkout`, the job keeps the one that it has."""
    values = {"revision": origin.commit, "record": origin.model_dump_json(exclude_defaults=True)}
    values |= {"checkout": checkout.model_dump_json()} if checkout else {}
    connection.execute(insert(origins).values(job_id=job_id, **values).on_conflict_do_update(["job_id"], set_=values))


def reported_checkout(connection: Connection, job_id: int) -> Checkout | None:
    """An import's. That of a job which the farm ran is in its lock."""
    stored = connection.scalar(select(origins.c.checkout).where(origins.c.job_id == job_id))
    return Checkout.model_validate_json(stored) if stored else None


def put_commits(connection: Connection, found: Iterable[LoggedCommit]) -> None:
    """Each is stored once. A deeper clone may show the files that a shallow one couldn't."""
    valid = (it for it in found if all(as_commit(name) == name for name in (it.id, *it.parents)))
    rows = [{"id": it.id, "has_files": it.files is not None, "record": _COMMIT.pack(it)} for it in valid]
    if rows:
        statement = insert(commits)
        better = {name: statement.excluded[name] for name in ("has_files", "record")}
        is_better = statement.excluded.has_files > commits.c.has_files
        connection.execute(statement.on_conflict_do_update(["id"], set_=better, where=is_better), rows)


def commit_named(connection: Connection, name: str) -> LoggedCommit | None:
    """By its id, or by the start of one id."""
    found = connection.scalars(select(commits.c.record).where(commits.c.id.between(name, f"{name}g")).limit(2)).all()
    return _COMMIT.unpack(found[0]) if len(found) == 1 else None


def ancestors(connection: Connection, name: str, limit: int) -> list[LoggedCommit]:
    """The commit and its nearest ancestors, as far as they are stored."""
    found: list[LoggedCommit] = []
    names = [name]
    for each in names:
        if len(found) < limit and (commit := commit_named(connection, each)):
            found.append(commit)
            names += [parent for parent in commit.parents if parent not in names]
    return found


def put_codeowners(connection: Connection, file: tuple[str, str]) -> str:
    """Takes its place and text, and returns its key."""
    key = hashlib.sha256("\0".join(file).encode()).hexdigest()[:16]
    connection.execute(insert(codeowners).values(key=key, record=_CODEOWNERS.pack(file)).on_conflict_do_nothing())
    return key


def codeowners_of(connection: Connection, key: str) -> tuple[str, str] | None:
    packed = connection.scalar(select(codeowners.c.record).where(codeowners.c.key == key))
    return _CODEOWNERS.unpack(packed) if packed else None
