"""A person settles a finding by accepting it for good, or waiving it for a while. Both can be undone."""

import re
import secrets
from collections import defaultdict
from collections.abc import Container, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

from orchestrator.audit.findings.waiver_file import (
    FILE_NAME,
    RepoAcceptance,
    Waiver,
    append_entries,
    load_waivers,
    remove_waivers,
    waivers_path,
)
from orchestrator.audit.keys import MAX_LENGTH, steady, without_numbers
from orchestrator.audit.rules import LEFT_OUT_RULE, rule_named, rule_of
from orchestrator.config.files import validate_options
from orchestrator.dispatch.farm import any_alive, as_owner
from orchestrator.environments.cache import digest
from orchestrator.model.activity import Action, Activity, Author
from orchestrator.model.audits import Audit
from orchestrator.model.baselines import Acceptance, Baseline, Inheritance
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.names import checked_name
from orchestrator.model.records import Job, Run
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import (
    Placed,
    author_of,
    findings_counted,
    place,
    record,
    waiver_subject,
)
from orchestrator.service.findings.audits import audit_run, read_waivers
from orchestrator.service.findings.baselines import run_baselines
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.store import activities, audits, jobs, lineage, runs
from orchestrator.store.activities import subject
from orchestrator.store.database import Connection

RUNS_SEARCHED = 50
WHY_ACCEPTED, WHY_WAIVED = "why this was meant", "why this can wait"
"""What stands for the reason in the commands that the farm suggests."""
_READER = "reads-waivers-"


def find_findings(farm: Farm, keys: Sequence[str], run: Run | None = None) -> tuple[Run, list[Finding]]:
    audit = audit_of_keys(farm, keys, run)
    return audit.run, audit.findings


def audit_of_keys(
    farm: Farm,
    keys: Sequence[str],
    run: Run | None = None,
    baselines: Sequence[Baseline] | None = None,
    *,
    checks: bool = False,
) -> Audit:
    """With only the findings that these keys name. Without a run, that of the newest run that has them all.

    With `checks`, also from what `farm check` has reported.
    """
    missing = set(keys)
    for candidate, against in _candidates(farm, run, baselines, checks=checks):
        audit = audit_run(farm, candidate, against)
        named = {key: [finding for finding in audit.findings if key in finding.names] for key in keys}
        if all(named.values()):
            return replace(audit, findings=[it for it in audit.findings if not it.names.isdisjoint(keys)])
        missing -= {key for key, found in named.items() if found}
    where = run.title if run else f"any one of the last {RUNS_SEARCHED} runs"
    hint = "`farm audit` shows the keys, and `farm show KEY` how one has closed"
    raise NotFound(f"no open finding {', '.join(sorted(missing or keys))} in {where}; {hint}")


def _candidates(
    farm: Farm, run: Run | None, baselines: Sequence[Baseline] | None, *, checks: bool
) -> Iterator[tuple[Run, Sequence[Baseline] | None]]:
    with farm.database.read() as connection:
        listed = [run] if run else runs.list_runs(connection, limit=RUNS_SEARCHED)
        scratch = runs.scratch_runs(connection, RUNS_SEARCHED) if checks and baselines is None else []
    yield from ((it, baselines) for it in listed)
    # A check runs the change and then its base, and stores no findings.
    for base, change in pairwise(scratch):
        if run is None or run.id == change.id:
            yield change, run_baselines(farm, base)


def accept_in_repo(
    farm: Farm, run: Run, findings: Sequence[Finding], why: str, environment: str | None = None, by: str = FILE_NAME
) -> tuple[Path, list[RepoAcceptance]]:
    """An entry holds in any environment, since a laptop's isn't named as CI's, unless the run tells them apart."""
    author = author_of(by, why)
    _require_reason(why)
    with farm.database.read() as connection:
        families = {
            (job.suite, job.environment.name): job.environment.family for job in jobs.jobs_of(connection, run.id)
        }
    losses: dict[tuple[str, str, str, tuple[str, ...]], set[str]] = defaultdict(set)
    for it in _settleable(findings):
        # Why a test is gone is the farm's own wording, and depends on whether the home has the source.
        reason = "*" if it.rule == LEFT_OUT_RULE else _reason_pattern(it)
        losses[it.suite, it.rule, reason, it.tests].add(families[it.suite, it.environment])
    entries = []
    for (suite, rule, reason, tests), where in losses.items():
        is_everywhere = where == {family for (its_suite, _), family in families.items() if its_suite == suite}
        for pattern in [environment] if environment is not None else ["*"] if is_everywhere else sorted(where):
            scope = {"suite": suite, "environment": pattern, "rule": rule, "reason": reason, "tests": tests}
            entries.append(validate_options(scope | {"why": why, "id": secrets.token_hex(4)}, RepoAcceptance))
    path = waivers_path(farm.config.folder)
    append_entries(path, entries)
    placed = _open_parts(place(farm, run, findings))
    with farm.database.write() as connection:
        summary = f"accepted {findings_counted(placed)} in {FILE_NAME}"
        record(connection, Action.ACCEPT, author, summary, placed, in_file=True)
    return path, entries


def accept_findings(farm: Farm, run: Run, findings: Sequence[Finding], why: str, by: str) -> list[Finding]:
    """Records that these changes were meant, from this run on. Returns those that it settled."""
    accept_groups(farm, by_problem(place(farm, run, findings)), author_of(by, why))
    return _settleable(findings)


def by_problem(placed: Sequence[Placed]) -> list[list[Placed]]:
    groups: dict[str, list[Placed]] = defaultdict(list)
    for job, finding in placed:
        groups[finding.problem].append((job, finding))
    return list(groups.values())


def accept_groups(farm: Farm, groups: Sequence[Sequence[Placed]], author: Author) -> list[Activity]:
    """All or nothing. Each group is one activity, so that it can be undone alone."""
    _require_reason(author.why)
    made = []
    with farm.database.write() as connection:
        for placed in map(_open_parts, groups):
            run_of = runs.runs_by_id(connection, {job.run_id for job, _ in placed})
            summary = f"accepted {findings_counted(placed)} on {run_of[placed[0][0].run_id].branch}"
            made.append(activity := record(connection, Action.ACCEPT, author, summary, placed))
            for job, it in placed:
                run, told = run_of[job.run_id], (author.why, author.by, activity.at)
                acceptance = Acceptance(it.key, it.rule, RunRef.of(run), run.branch, it.tests, *told)
                audits.add_acceptance(connection, job.series_id, acceptance, activity.id)
                jobs.mark_for_audit(connection, job.id)
    refresh_audits(farm)
    return made


class Waived(NamedTuple):
    """One activity's waivers, and the findings that they were made for."""

    waivers: list[Waiver]
    placed: Sequence[Placed] = ()


def waivers_for(groups: Sequence[Sequence[Placed]], given: Mapping[str, object]) -> list[Waived]:
    """`given` are keys of a waiver. Without groups they are all of it."""
    made: list[Waived] = []
    for placed in map(_open_parts, groups or [[]]):
        scopes = waiver_scopes([finding for _, finding in placed], replaced=given) or [{}]
        waivers = [validate_options({**scope, **given}, Waiver) for scope in scopes]
        earlier = [waiver for it in made for waiver in it.waivers]
        if new := [it for index, it in enumerate(waivers) if it not in waivers[:index] and it not in earlier]:
            made.append(Waived(new, placed))
    return made


def waive(farm: Farm, wanted: Sequence[Waived], author: Author, *, in_file: bool) -> list[Activity]:
    """All or nothing, in waivers.toml or in the database."""
    every = [waiver for it in wanted for waiver in it.waivers]
    _check_waivers(every)
    made = []
    with farm.database.write() as connection:
        for waivers, placed in wanted:
            what = findings_counted(placed) if placed else f"tests of {waivers[0].suite}"
            summary = f"waived {what} until {waivers[0].expires}" + f", in {FILE_NAME}" * in_file
            made.append(record(connection, Action.WAIVE, author, summary, placed, waivers=waivers, in_file=in_file))
            for waiver in () if in_file else waivers:
                activities.add_waiver(connection, made[-1].id, waiver.model_dump(mode="json", exclude_defaults=True))
        if in_file:
            append_entries(waivers_path(farm.config.folder), every)
    return made


def waive_groups(
    farm: Farm, groups: Sequence[Sequence[Placed]], author: Author, expires: str, owner: str | None
) -> list[Activity]:
    """In the database, and only what isn't waived or known already."""
    _require_reason(author.why)
    open_groups = [[(job, it) for job, it in placed if not (it.waived or it.known)] for placed in groups]
    if not any(open_groups):
        raise BadInput("these tests are waived already, or are known failures; undo a waiver before you replace it")
    given = {"why": author.why, "expires": last_day(expires), "owner": owner and checked_name("--owner", owner)}
    return waive(farm, waivers_for(list(filter(None, open_groups)), given), author, in_file=False)


def last_day(text: str) -> str:
    """A waiver's `expires` may be given as a number of days, such as 30d."""
    if days := re.fullmatch(r"([0-9]{1,4})d", text):
        return str(datetime.now(UTC).date() + timedelta(days=int(days[1])))
    return text


def serving_waivers(farm: Farm) -> AbstractContextManager[str]:
    """A server holds this, so that a command can tell whether it reads the same waivers.toml."""
    return as_owner(farm.config.home, _reader_prefix(farm))


def server_reads_another_file(farm: Farm) -> bool:
    return any_alive(farm.config.home, _READER) and not any_alive(farm.config.home, _reader_prefix(farm))


def _reader_prefix(farm: Farm) -> str:
    return f"{_READER}{digest(waivers_path(farm.config.folder).resolve())}-"


def last_settlement(farm: Farm, key: str) -> Activity:
    """The latest acceptance or waiver of a finding or problem that hasn't been undone."""
    with farm.database.read() as connection:
        found = activities.activities_on(connection, [subject("key", key)] if key.isprintable() else [])
    if not (last := next((it for it in found if it.undoable), None)):
        raise NotFound(f"{key!r:.80} has no acceptance or waiver to undo; remove an entry of {FILE_NAME} there")
    return last


def settlement_of_waiver(farm: Farm, number: int) -> Activity:
    if not (waiver := read_waivers(farm).get(number)):
        raise NotFound(f"no waiver {number}; `farm audit` and the page /waivers give their numbers")
    with farm.database.read() as connection:
        made = maker_of(connection, number, waiver)
    if not made:
        raise BadInput(f"waiver {number} was written or edited by hand; remove it from {FILE_NAME}")
    return made


def maker_of(connection: Connection, number: int, waiver: Waiver) -> Activity | None:
    """None for an entry of the file that `farm waive` didn't write as it stands."""
    if number >= activities.FIRST_STORED_WAIVER:
        return activities.maker_of_waiver(connection, number)
    found = activities.activities_on(connection, [waiver_subject(waiver)])
    return next((it for it in found if it.in_file and it.undoable), None)


def undo(farm: Farm, activity_ids: Sequence[int], author: Author, *, may_edit_file: bool = False) -> list[Activity]:
    """Takes acceptances and waivers back, all or none. Their findings are open again, with their old baselines."""
    path, made, unwanted = waivers_path(farm.config.folder), [], []
    with farm.database.write() as connection:
        for done in (activities.get_activity(connection, it) for it in dict.fromkeys(activity_ids)):
            if not done.undoable:
                raise BadInput(f"activity {done.id} is undone already, or is nothing that can be undone")
            subjects = activities.subjects_of(connection, done.id)
            if done.in_file and not may_edit_file:
                raise BadInput(f"that waiver is in {FILE_NAME}, which is reviewed; use `farm undo`, or edit the file")
            if done.in_file:
                if not (entries := [it for it in load_waivers(path) if waiver_subject(it) in subjects]):
                    raise BadInput(f"{path} doesn't hold that waiver as it was written; is this the right folder?")
                unwanted += entries
            for series_id, acceptance in audits.take_acceptances(connection, done.id):
                jobs.mark_for_audit(connection, _job_to_reopen(connection, series_id, acceptance).id)
            activities.mark_undone(connection, done.id)
            summary = f"undid the {'acceptance' if done.action is Action.ACCEPT else 'waiver'} by {done.by}"
            made.append(activities.add_activity(connection, Action.UNDO, author, summary, subjects, done.keys))
        if unwanted:
            remove_waivers(path, unwanted)
    refresh_audits(farm)
    return made


def _job_to_reopen(connection: Connection, series_id: int, acceptance: Acceptance) -> Job:
    """The old baseline is worked out anew from the runs that the job was compared with."""
    job = lineage.job_in_run(connection, series_id, acceptance.run.id)
    taken = audits.inheritance_of(connection, job.id) if job and rule_named(acceptance.rule).baseline else Inheritance()
    earlier = filter(None, (taken.own_run, taken.main_run))
    if not (job and all(lineage.series_in_run(connection, series_id, it.id) for it in earlier)):
        raise BadInput(f"{acceptance.key} can't be reopened: the runs that held its old baseline have been pruned")
    return job


def waiver_scopes(findings: Sequence[Finding], replaced: Container[str] = ()) -> list[dict[str, object]]:
    """For each finding, the keys of a waiver that covers its tests and no others.

    `replaced` are the keys for which the user gives patterns of their own.
    """
    return [
        {
            "suite": finding.suite,
            "environment": finding.environment,
            "rule": finding.rule,
            "reason": _reason_pattern(finding),
            "tests": finding.tests,
            "literal": [key for key in _keys_with_stars(finding) if key not in replaced],
        }
        for finding in _settleable(findings)
    ]


def _keys_with_stars(finding: Finding) -> list[str]:
    names = {"suite": finding.suite, "environment": finding.environment, "tests": "".join(finding.tests)}
    return [key for key, name in names.items() if "*" in name]


def _require_reason(why: str) -> None:
    if not why.strip():
        raise BadInput("--why: say why, for whoever reads this later")
    if " ".join(why.split()).strip(" .\N{HORIZONTAL ELLIPSIS}'\"").lower() in ("", WHY_ACCEPTED, WHY_WAIVED):
        raise BadInput(f"--why: {why!r:.80} only stands for the reason; give your own")


def _check_waivers(waivers: Sequence[Waiver]) -> None:
    for waiver in waivers:
        _require_reason(waiver.why)
        if waiver.expires < datetime.now(UTC).date():
            raise BadInput(f"--expires {waiver.expires}: that day has passed; give a later one")


def _open_parts(placed: Sequence[Placed]) -> list[Placed]:
    chosen = set(map(id, _settleable([finding for _, finding in placed])))
    return [(job, finding) for job, finding in placed if id(finding) in chosen]


def _reason_pattern(finding: Finding) -> str:
    """It has to match tomorrow's wording too."""
    shape = (without_numbers if rule_of(finding).about_failures else steady)(finding.reason)
    return f"{shape}*" if len(finding.reason) >= MAX_LENGTH else shape


def _settleable(findings: Sequence[Finding]) -> list[Finding]:
    """Where some of the tests are waived or known failures, the key stands for the others."""
    if any(finding.about_job for finding in findings):
        raise BadInput("an incomplete job can't be accepted or waived; fix its cause, then `farm resume` the run")
    open_problems = {finding.topic for finding in findings if not (finding.waived or finding.known)}
    return [it for it in findings if not (it.waived or it.known) or it.topic not in open_problems]
