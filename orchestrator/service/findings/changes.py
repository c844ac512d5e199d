"""Adds to findings what changed, who owns their tests, and what people have attached. Nothing here runs git."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import UTC, datetime
from functools import cache, partial

from orchestrator.audit.changes import changes_for, files_of_tests, revisions_of, span_between
from orchestrator.audit.codeowners import CodeOwners, parse_codeowners
from orchestrator.model.activity import Action, Activity, Author
from orchestrator.model.changes import Attachment, AttachmentKind
from orchestrator.model.findings import Finding
from orchestrator.model.names import checked_name
from orchestrator.model.origins import NO_ORIGIN, Origin, checked_link
from orchestrator.model.records import Job, Run
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import Placed, findings_counted, place, record
from orchestrator.store import attachments, origins, runs
from orchestrator.store.database import Connection
from pytest_cuda_farm.source.origin import GITLAB


def with_changes(
    connection: Connection, run: Run, its_jobs: Sequence[Job], findings: Sequence[Finding]
) -> list[Finding]:
    origin_of = {(job.suite, job.environment.name): job.origin for job in its_jobs}
    attached = attachments.attachments_in(connection, run, {it.key for it in findings}) if findings else {}
    span = cache(partial(span_between, commit_named=cache(partial(origins.commit_named, connection))))
    codeowners = cache(partial(_codeowners, connection))

    def completed(finding: Finding) -> Finding:
        origin, revisions = origin_of.get((finding.suite, finding.environment), NO_ORIGIN), revisions_of(finding)
        owners = codeowners(origin)
        evidence = replace(
            finding.evidence,
            changes=changes_for(finding, span(*revisions), origin) if revisions else None,
            owners=owners.of(files_of_tests(finding, origin)) if owners else (),
            issue=attached.get((finding.key, AttachmentKind.ISSUE)),
            assignee=attached.get((finding.key, AttachmentKind.ASSIGNEE)),
        )
        return replace(finding, evidence=evidence)

    return list(map(completed, findings))


def attach(farm: Farm, run: Run, findings: Sequence[Finding], kind: AttachmentKind, value: str | None, by: str) -> None:
    attach_placed(farm, place(farm, run, findings), kind, value, Author(checked_name("--by", by)))


def attach_placed(
    farm: Farm, placed: Sequence[Placed], kind: AttachmentKind, value: str | None, author: Author
) -> Activity:
    """Gives findings an issue's URL or an assignee, until they close. None takes it away."""
    attachment, which = None, findings_counted(placed)
    action = Action.LINK if kind is AttachmentKind.ISSUE else Action.ASSIGN
    summary = f"removed the {kind} of {which}"
    if value is not None:
        value = checked_link(kind, value) if action is Action.LINK else checked_name(kind, value.strip())
        attachment = Attachment(value, author.by, datetime.now(UTC).isoformat(timespec="seconds"))
        summary = f"{action}ed {which} to {value}"
    with farm.database.write() as connection:
        for job, finding in placed:
            attachments.put_attachment(connection, runs.get_run(connection, job.run_id), finding.key, kind, attachment)
        return record(connection, action, author, summary, placed)


def _codeowners(connection: Connection, origin: Origin) -> CodeOwners | None:
    file = origins.codeowners_of(connection, origin.codeowners) if origin.codeowners else None
    return parse_codeowners(*file, on_gitlab=origin.forge == GITLAB) if file else None
