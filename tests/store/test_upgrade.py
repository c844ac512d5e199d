"""A database in an earlier format opens with all that it held."""

import json
import zlib
from datetime import UTC, datetime

from sqlalchemy import create_engine

from orchestrator.model.baselines import Acceptance
from orchestrator.model.findings import RunRef
from orchestrator.model.records import ArtifactKind
from orchestrator.model.results import Cause, Outcome, Result
from orchestrator.store import activities, attempts, audits, results
from orchestrator.store.database import Database, upgrade

TRACEBACKS = [None, "", "E   assert 'größe' == '\N{SNOWMAN}'\n" * 200]
ACCEPTED = {"key": "abc-12", "rule": "new-skip", "run": [5.0, 7, "night"], "branch": "main", "tests": ["t0"]}
SIGNED = {"why": "meant", "by": "me", "at": "2026-01-01T00:00:00Z"}


def test_tracebacks_and_acceptances_survive_from_format_5(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'farm.db'}")
    with engine.begin() as connection:
        upgrade(connection, "0005")
        run = connection.exec_driver_sql
        run("INSERT INTO series VALUES (3, 'lib', 'gpu')")
        run("INSERT INTO acceptances VALUES (1, 3, ?)", (zlib.compress(json.dumps(ACCEPTED | SIGNED).encode()),))
        for number, traceback in enumerate(TRACEBACKS):
            run("INSERT INTO tests VALUES (?, 'lib', ?)", (number, f"t{number}"))
            run(
                "INSERT INTO remarks VALUES (?1, ?1, 'why', 'a:1', 'Error', 'boom', 'b:2', ?2)", (number + 9, traceback)
            )
            run("INSERT INTO results VALUES (1, ?, 1, 0, 0, 250, ?)", (number, number + 9))
    engine.dispose()

    with Database(tmp_path / "farm.db").read() as connection:
        assert results.results_of(connection, 1) == [
            Result(f"t{number}", Outcome.FAILED, "why", Cause("Error", "boom", "b:2"), 0.25, "a:1", traceback)
            for number, traceback in enumerate(TRACEBACKS)
        ]
        when = datetime(2026, 1, 1, tzinfo=UTC)
        acceptance = Acceptance("abc-12", "new-skip", RunRef(5.0, 7, "night"), "main", ("t0",), "meant", "me", when)
        assert audits.acceptances_of(connection, 3) == [acceptance]
        (made,) = activities.activities_on(connection, ["key:abc"])
        assert (made.by, made.at, made.why, made.undoable) == ("me", when, "meant", True)
        assert connection.exec_driver_sql("SELECT activity_id FROM acceptances").scalar() == made.id
        assert connection.exec_driver_sql("SELECT run_id, key FROM acceptances").all() == [(7, "abc-12")]
        assert connection.exec_driver_sql("SELECT max(length(traceback)) < 200 FROM remarks").scalar()


def test_an_attempt_from_format_17_still_says_where_its_kernels_came_from(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'farm.db'}")
    with engine.begin() as connection:
        upgrade(connection, "0017")
        run = connection.exec_driver_sql
        for number, notes in (1, {"trace": [{}]}), (2, {"warm_from": [7]}):
            run("INSERT INTO attempts VALUES (?1, 1, ?1, 'docker', 'a', '[]', 8, 0, 1, '', 1, NULL, '[]')", (number,))
            attempts.add_artifacts(
                connection, 1, number, [attempts.pack(ArtifactKind.NOTES, "notes.json", json.dumps(notes).encode())]
            )
    engine.dispose()

    with Database(tmp_path / "farm.db").read() as connection:
        assert [it.warm_from for it in attempts.attempts_of(connection, 1)] == [None, 7]


def test_a_lease_from_before_sharing_keeps_its_whole_gpu(tmp_path):
    engine = create_engine(f"sqlite:///{tmp_path / 'farm.db'}")
    with engine.begin() as connection:
        upgrade(connection, "0016")
        connection.exec_driver_sql("""INSERT INTO attempts VALUES (4, 1, 1, 'docker', 'a', '["g"]', 8, 0, 1, '', 1)""")
        connection.exec_driver_sql("INSERT INTO leases VALUES ('g', 4)")
    engine.dispose()

    with Database(tmp_path / "farm.db").read() as connection:
        assert [(it.id, it.share, it.partners) for it in attempts.lease_holders(connection)] == [(4, None, [])]
        assert connection.exec_driver_sql("SELECT gpu, seat FROM leases").all() == [("g", 0), ("g", 1)]
