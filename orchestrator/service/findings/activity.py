"""Records who did what to findings, jobs and runs, and why."""

from collections.abc import Iterable, Sequence

from orchestrator.audit.findings.waiver_file import Waiver
from orchestrator.environments.cache import digest
from orchestrator.ingest.text import storable
from orchestrator.model.activity import Action, Activity, Author
from orchestrator.model.errors import BadInput
from orchestrator.model.findings import Finding
from orchestrator.model.names import checked_name
from orchestrator.model.records import Job, Run
from orchestrator.service.farm import Farm
from orchestrator.store import activities, jobs
from orchestrator.store.activities import subject
from orchestrator.store.database import Connection

Placed = tuple[Job, Finding]
MAX_WHY_LENGTH = 2000
ACTIVITIES_SHOWN = 30


def author_of(by: str, why: str) -> Author:
    """The reason may be empty."""
    if len(why) > MAX_WHY_LENGTH or storable(why) != why:
        raise BadInput(f"--why: give the reason in up to {MAX_WHY_LENGTH:,} characters of UTF-8 text")
    return Author(checked_name("by", by), why)


def place(farm: Farm, run: Run, findings: Iterable[Finding]) -> list[Placed]:
    with farm.database.read() as connection:
        its_jobs = {(job.suite, job.environment.name): job for job in jobs.jobs_of(connection, run.id)}
    return [(its_jobs[finding.suite, finding.environment], finding) for finding in findings]


def record(
    connection: Connection,
    action: Action,
    author: Author,
    summary: str,
    placed: Sequence[Placed] = (),
    *,
    on_jobs: Iterable[Job] = (),
    waivers: Iterable[Waiver] = (),
    started: int | None = None,
    in_file: bool = False,
) -> Activity:
    """It shows on the pages of the findings, of their jobs and runs, and of the run that it `started`."""
    touched = [*(job for job, _ in placed), *on_jobs, *(jobs.jobs_of(connection, started) if started else ())]
    subjects = [
        *(subject("key", name) for _, finding in placed for name in finding.names),
        *(it for job in touched for it in (subject("job", job.id), subject("run", job.run_id))),
        *([subject("run", started)] if started else ()),
        *map(waiver_subject, waivers),
    ]
    keys = sorted({finding.key for _, finding in placed})
    undoable = action is Action.WAIVE or (action is Action.ACCEPT and not in_file)
    return activities.add_activity(
        connection, action, author, summary, subjects, keys, run=started, in_file=in_file, undoable=undoable
    )


def waiver_subject(waiver: Waiver) -> str:
    """By content, since its place in the file changes."""
    return subject("waiver", digest(waiver.model_dump(mode="json", exclude_defaults=True)))


def activity_of(connection: Connection, kind: str, names: Iterable[object]) -> list[Activity]:
    """The latest of a `key`, a `job` or a `run`, newest first."""
    return activities.activities_on(connection, [subject(kind, name) for name in names], ACTIVITIES_SHOWN)


def findings_counted(placed: Sequence[Placed]) -> str:
    count = len({finding.key for _, finding in placed})
    is_one_problem = count > 1 and len({finding.problem for _, finding in placed}) == 1
    return f"{count:,} finding{'s' * (count != 1)}" + " of one problem" * is_one_problem
