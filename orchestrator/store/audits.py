"""Stores and reads each job's audit, and the acceptances, definitions and explanations that go with it."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Connection, delete, insert, select

from orchestrator.model.audits import Closure, Standing
from orchestrator.model.baselines import Acceptance, Definitions, Inheritance
from orchestrator.model.findings import Finding, Handled, RunRef
from orchestrator.model.records import Job
from orchestrator.store.columns import Packing, among
from orchestrator.store.schema import acceptances, audits, closures, definitions, explanations, moves

_FINDINGS = Packing(list[Finding])
_INHERITANCE = Packing(Inheritance)
_ACCEPTANCE = Packing(Acceptance)
_DEFINITIONS: Packing[Definitions] = Packing(Definitions)
_CLOSURE = Packing(Closure)
_STANDING = Packing(list[Standing])
_HANDLED = Packing(list[Handled])


@dataclass(frozen=True)
class StoredAudit:
    is_history: bool
    compared_with: RunRef | None
    findings: list[Finding]
    standing: Sequence[Standing] = ()
    """Earlier findings whose tests the job didn't all run. Only `standing_after` reads them back."""
    fixed: Sequence[Closure] = ()
    """Only of an audit made on the fly. The others' closures are stored by themselves."""


def put_audit(connection: Connection, job: Job, audit: StoredAudit, taken: Inheritance, source: str | None) -> bool:
    """Whether it differs from the audit that the job had."""
    values = {
        "job_id": job.id,
        "is_history": audit.is_history,
        "compared_with": audit.compared_with and list(audit.compared_with),
        "source": source,
        "findings": _FINDINGS.pack(audit.findings),
        "inheritance": _INHERITANCE.pack(taken),
        "standing": _STANDING.pack(list(audit.standing)) if audit.standing else None,
    }
    before = connection.execute(select(audits).where(audits.c.job_id == job.id)).first()
    if before and before._asdict() == values:
        return False
    connection.execute(insert(audits).prefix_with("OR REPLACE").values(values))
    connection.execute(delete(moves).where(moves.c.job_id == job.id))
    if taken.moves:
        connection.exec_driver_sql(
            "INSERT INTO moves (job_id, new_test_id, old_test_id) SELECT ?1, new.id, old.id FROM tests new, tests old"
            " WHERE new.suite = ?2 AND new.node_id = ?3 AND old.suite = ?2 AND old.node_id = ?4",
            [(job.id, job.suite, new, old) for new, old in taken.moves.items()],
        )
    return True


def audit_of(connection: Connection, job_id: int) -> StoredAudit | None:
    query = select(*audits.c["is_history", "compared_with", "findings"]).where(audits.c.job_id == job_id)
    row = connection.execute(query).first()
    if row is None:
        return None
    return StoredAudit(row.is_history, row.compared_with and RunRef(*row.compared_with), _FINDINGS.unpack(row.findings))


def standing_after(connection: Connection, job_id: int) -> list[Standing]:
    packed = connection.scalar(select(audits.c.standing).where(audits.c.job_id == job_id))
    return _STANDING.unpack(packed) if packed else []


def put_closures(connection: Connection, job_id: int, closed: Iterable[Closure]) -> None:
    connection.execute(delete(closures).where(closures.c.job_id == job_id))
    for it in closed:
        found_by = {"key": it.finding.key, "topic": it.finding.topic, "branch": it.branch, "at": it.run.at}
        connection.execute(insert(closures).values(job_id=job_id, **found_by, record=_CLOSURE.pack(it)))


def closures_of(connection: Connection, job_id: int) -> list[Closure]:
    return list(map(_CLOSURE.unpack, connection.scalars(select(closures.c.record).where(closures.c.job_id == job_id))))


def last_closures(connection: Connection, key: str, branch: str) -> list[Closure]:
    """Of the last run that closed a finding with this key or topic: on the branch or, failing that, on any."""
    named = (closures.c.key if "-" in key else closures.c.topic) == key
    newest = select(closures.c.branch, closures.c.at).where(named).order_by(closures.c.at.desc()).limit(1)
    last = connection.execute(newest.where(closures.c.branch == branch)).first() or connection.execute(newest).first()
    if last is None:
        return []
    query = select(closures.c.record).where(named, closures.c.at == last.at, closures.c.branch == last.branch)
    return list(map(_CLOSURE.unpack, connection.scalars(query)))


def inheritance_of(connection: Connection, job_id: int) -> Inheritance:
    packed = connection.scalar(select(audits.c.inheritance).where(audits.c.job_id == job_id))
    return _INHERITANCE.unpack(packed) if packed else Inheritance()


def add_acceptance(
    connection: Connection, series_id: int, acceptance: Acceptance, activity_id: int | None = None
) -> None:
    found_by = {"series_id": series_id, "run_id": acceptance.run.id, "key": acceptance.key, "activity_id": activity_id}
    found_by["ending"] = acceptance.key.partition("-")[2]
    connection.execute(insert(acceptances).values(**found_by, record=_ACCEPTANCE.pack(acceptance)))


def take_acceptances(connection: Connection, activity_id: int) -> list[tuple[int, Acceptance]]:
    """Deletes those that an activity made, and returns each with its series."""
    statement = delete(acceptances).filter_by(activity_id=activity_id).returning(*acceptances.c["series_id", "record"])
    return [(series_id, _ACCEPTANCE.unpack(record)) for series_id, record in connection.execute(statement)]


def acceptances_of(connection: Connection, series_id: int) -> list[Acceptance]:
    """All that were ever made, which is too many for a page or an audit."""
    return _acceptances(connection, series_id)


def acceptances_made_on(connection: Connection, job: Job) -> list[Acceptance]:
    return _acceptances(connection, job.series_id, acceptances.c.run_id == job.run_id)


def acceptances_with_keys(connection: Connection, series_id: int, keys: Collection[str]) -> list[Acceptance]:
    return _acceptances(connection, series_id, among(acceptances.c.key, keys))


def acceptances_with_endings(connection: Connection, series_id: int, endings: Collection[str]) -> list[Acceptance]:
    return _acceptances(connection, series_id, among(acceptances.c.ending, endings))


def put_definitions(connection: Connection, source: str, found: Definitions) -> None:
    connection.execute(
        insert(definitions).prefix_with("OR IGNORE").values(source=source, record=_DEFINITIONS.pack(found))
    )


def has_definitions(connection: Connection, source: str) -> bool:
    return connection.scalar(select(definitions.c.source).where(definitions.c.source == source)) is not None


def definitions_of(connection: Connection, source: str) -> Definitions | None:
    packed = connection.scalar(select(definitions.c.record).where(definitions.c.source == source))
    return _DEFINITIONS.unpack(packed) if packed else None


def prune_definitions(connection: Connection) -> None:
    """After runs were deleted: forgets the sources that no audit uses any more."""
    used = select(audits.c.source).where(audits.c.source.is_not(None))
    connection.execute(delete(definitions).where(definitions.c.source.not_in(used)))


def put_explanation(connection: Connection, first_run_id: int, key: str, handled: Sequence[Handled]) -> None:
    values = {"first_run_id": first_run_id, "key": key, "record": _HANDLED.pack(list(handled))}
    connection.execute(insert(explanations).prefix_with("OR REPLACE").values(values))


def explanations_of(connection: Connection, first_run_ids: Collection[int]) -> dict[tuple[int, str], list[Handled]]:
    rows = connection.execute(select(explanations).where(explanations.c.first_run_id.in_(first_run_ids)))
    return {(row.first_run_id, row.key): _HANDLED.unpack(row.record) for row in rows}


def _acceptances(connection: Connection, series_id: int, *which: ColumnElement[bool]) -> list[Acceptance]:
    query = select(acceptances.c.record).where(acceptances.c.series_id == series_id, *which)
    return [_ACCEPTANCE.unpack(record) for record in connection.scalars(query.order_by(acceptances.c.id))]
