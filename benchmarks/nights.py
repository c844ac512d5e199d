"""Fills a farm with years of nights: a few are really imported and audited, and the rest are copies of one."""

import sqlite3
from collections.abc import Mapping
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.suites import SUITE, Reports
from orchestrator.config.home import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.model.audits import Audit
from orchestrator.service.auditing import audit_run
from orchestrator.service.importing import Destination, import_report
from orchestrator.service.opening import Farm, open_farm
from orchestrator.service.refreshing import refresh_audits

ENVIRONMENTS = ("wheel", "conda")
_BROKEN_BEFORE_COPIES, _BROKEN_AFTER_COPIES = (False, True, False, False), (False, True, True)
_DAY = timedelta(days=1)


def farm_at(home: Path) -> Farm:
    return open_farm(Config(Settings(), home, Home(home)))


def add_night(farm: Farm, reports: Reports, *, broken: bool, time: datetime | None = None) -> Audit:
    """As `farm import` for each environment and then `farm audit`. A broken night is so in one environment."""
    label = f"night-{(time or datetime.now(UTC)).isoformat()}"
    for environment, report in zip(
        ENVIRONMENTS, (reports.healthy, reports.broken if broken else reports.healthy), strict=True
    ):
        stored = import_report(farm, report, reports.facts, Destination(SUITE, environment, label, time=time))
        refresh_audits(farm)
    return audit_run(farm, stored.run)


def fill(farm: Farm, reports: Reports, results: int) -> Audit:
    """Returns the audit of the last night, which has open findings."""
    real = len(_BROKEN_BEFORE_COPIES) + len(_BROKEN_AFTER_COPIES)
    copies = max(0, round(results / (reports.tests * len(ENVIRONMENTS))) - real)
    first = datetime.now(UTC) - (real + copies) * _DAY
    for night, broken in enumerate(_BROKEN_BEFORE_COPIES):
        audit = add_night(farm, reports, broken=broken, time=first + night * _DAY)
    _copy_run(farm.database.path, audit.run.id, copies)
    for night, broken in enumerate(_BROKEN_AFTER_COPIES, len(_BROKEN_BEFORE_COPIES) + copies):
        audit = add_night(farm, reports, broken=broken, time=first + night * _DAY)
    return audit


def bytes_per_result(database: Path) -> float:
    """The whole file, with its indexes and free space, less the raw reports."""
    with closing(sqlite3.connect(database)) as connection:
        size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        raw = "SELECT sum(length(deflated)) FROM artifacts"
        return float(connection.execute(f"SELECT 1.0 * (({size}) - ({raw})) / count(*) FROM results").fetchone()[0])


def _copy_run(database: Path, run_id: int, copies: int) -> None:
    """Of the newest run. The copies' raw reports are empty, since no page reads them."""
    its_jobs = f"job_id IN (SELECT id FROM jobs WHERE run_id = {run_id})"
    with closing(sqlite3.connect(database)) as connection, connection:
        for night in range(1, copies + 1):
            later = {"started_at": f"started_at + {night * _DAY.total_seconds()}"}
            step = night * len(ENVIRONMENTS)
            _copy(connection, "runs", f"id = {run_id}", later | {"id": f"id + {night}", "label": f"'copy-{night}'"})
            _copy(
                connection, "jobs", f"run_id = {run_id}", later | {"id": f"id + {step}", "run_id": f"run_id + {night}"}
            )
            moved = {"job_id": f"job_id + {step}"}
            _copy(connection, "results", its_jobs, moved)
            _copy(connection, "audits", its_jobs, moved)
            _copy(connection, "artifacts", its_jobs, moved | {"id": "NULL", "deflated": "x''"})


def _copy(connection: sqlite3.Connection, table: str, which: str, changed: Mapping[str, str]) -> None:
    columns = [
        changed.get(name, name) for (name,) in connection.execute("SELECT name FROM pragma_table_info(?)", [table])
    ]
    connection.execute(f"INSERT INTO {table} SELECT {', '.join(columns)} FROM {table} WHERE {which}")
