"""Fills a farm with years of nights. Those that change something are really imported; quiet ones are copied."""

from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from pathlib import Path

from benchmarks.suites import SUITE, Reports
from benchmarks.weeks import traceback_like, write_report
from orchestrator.audit.rules import RULES_VERSION
from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.model.audits import Audit
from orchestrator.model.records import MAIN, Run
from orchestrator.model.results import Outcome
from orchestrator.service.farm import Farm, open_farm
from orchestrator.service.findings.audits import audit_run
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.service.findings.settlements import accept_findings
from orchestrator.service.runs.imports import Destination, import_report
from orchestrator.store import jobs, lineage, outcomes, results, runs
from orchestrator.store.database import Connection

ENVIRONMENTS = ("wheel", "conda")
WEEK = 7
JOBS_A_NIGHT = len(ENVIRONMENTS) + 1 / WEEK
"""With the week's pull request."""


@dataclass(frozen=True)
class Week:
    """The audits of the night on which the suite changed, and of the pull request that came before it."""

    night: Audit
    pull_request: Audit


def farm_at(home: Path) -> Farm:
    return open_farm(Config(Settings(), home, Home(home)))


def write_night(farm: Farm, reports: Reports, week: int, *, broken: bool) -> dict[str, Path]:
    """A report for each environment. A broken night is so in the last one."""
    folder = farm.config.home.root
    return {
        name: write_report(folder / f"{name}.json", reports, week, broken=broken and name == ENVIRONMENTS[-1])
        for name in ENVIRONMENTS
    }


def add_run(farm: Farm, files: dict[str, Path], facts: Path, branch: str = MAIN, time: datetime | None = None) -> Audit:
    """As `farm import` for each environment and then `farm audit`."""
    label = f"{branch}-{(time or datetime.now(UTC)).isoformat()}"
    for environment, file in files.items():
        stored = import_report(farm, file, facts, Destination(SUITE, environment, label, branch, time=time))
        refresh_audits(farm)
    return audit_run(farm, stored.run)


def fill(farm: Farm, reports: Reports, nights: int) -> tuple[Week, Week]:
    """Returns the first week and the last. However long the history, it ends alike: in week 0, which is broken."""
    now = datetime.now(UTC)
    nights = max(nights, WEEK + 2)
    start = write_night(farm, reports, -((nights - 2) // WEEK) - 1, broken=False)
    run = add_run(farm, start, reports.facts, time=now - timedelta(days=nights)).run
    weeks: list[Week] = []
    for age in range(nights - 2, -1, -1):
        time = now - timedelta(days=age + 1)
        if age % WEEK:
            run = _copy_run(farm, run, time)
        else:
            weeks[1:] = [_change(farm, reports, -age // WEEK, time)]
            run = weeks[-1].night.run
    return weeks[0], weeks[-1]


def bytes_per_result(farm: Farm) -> float:
    """The whole file, with its indexes and free space, less the raw reports."""
    size = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
    raw = "SELECT sum(length(deflated)) FROM artifacts"
    with farm.database.read() as connection:
        each = connection.exec_driver_sql(f"SELECT 1.0 * (({size}) - ({raw})) / count(*) FROM results")
        return float(each.scalar_one())


def _change(farm: Farm, reports: Reports, week: int, time: datetime) -> Week:
    """Every other week breaks what the next one mends. Somebody accepts the tests that went."""
    files = write_night(farm, reports, week, broken=week % 2 == 0)
    tried = {ENVIRONMENTS[-1]: files[ENVIRONMENTS[-1]]}
    pull_request = add_run(farm, tried, reports.facts, f"pull{week}", time - timedelta(hours=8))
    night = add_run(farm, files, reports.facts, time=time)
    if vanished := [finding for finding in night.findings if finding.rule == "vanished"]:
        accept_findings(farm, night.run, vanished, "renamed", "benchmark")
    return Week(night, pull_request)


def _copy_run(farm: Farm, earlier: Run, time: datetime) -> Run:
    """With its own durations and tracebacks, and with no raw report."""
    with farm.database.write() as connection:
        run = runs.add_run(connection, earlier.kind, f"{MAIN}-{time.isoformat()}", MAIN, started_at=time)
        for old in jobs.jobs_of(connection, earlier.id):
            job = jobs.add_job(connection, run, old.suite, old.environment, status=old.status)
            _copy_rows(connection, old.id, job.id)
            failures = outcomes.results_having(connection, old.id, [Outcome.FAILED])
            results.put_results(connection, job, [it._replace(traceback=traceback_like(it.id)) for it in failures])
            jobs.update_job(connection, job.id, facts=jobs.facts_of(connection, old.id), seconds=old.seconds)
            lineage.mark_audited(connection, job.id, RULES_VERSION)
    return run


def _copy_rows(connection: Connection, old_job: int, new_job: int) -> None:
    changed = {"job_id": str(new_job), "milliseconds": "round(milliseconds * (1 + random() % 30 / 100.0))"}
    for table in ("results", "audits"):
        names = connection.exec_driver_sql("SELECT name FROM pragma_table_info(?)", (table,)).scalars()
        columns = ", ".join(changed.get(name, name) for name in names)
        connection.exec_driver_sql(f"INSERT INTO {table} SELECT {columns} FROM {table} WHERE job_id = {old_job}")
