"""`farm audit`, `accept`, `waive`, `undo` and `issue`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.audit.findings.waiver_file import waivers_path
from orchestrator.cli.options import Format, Json, RunName, farm_of, user_name
from orchestrator.cli.output.audit import print_audit
from orchestrator.cli.output.ci_formats import FORMATS
from orchestrator.cli.output.terminal import counted, print_json, say
from orchestrator.config.files import suggest
from orchestrator.model.audits import Audit
from orchestrator.model.baselines import Baseline
from orchestrator.model.changes import AttachmentKind
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.origins import checked_link
from orchestrator.model.records import Run
from orchestrator.service.farm import Farm
from orchestrator.service.findings import settlements
from orchestrator.service.findings.activity import author_of, place
from orchestrator.service.findings.audits import audit_exit_code, audit_run
from orchestrator.service.findings.baselines import run_baselines
from orchestrator.service.findings.changes import attach
from orchestrator.service.findings.gate import only_new
from orchestrator.service.findings.refresh import rebuild_audits
from orchestrator.service.findings.settlements import (
    accept_findings,
    accept_in_repo,
    audit_of_keys,
    by_problem,
    find_findings,
)
from orchestrator.service.investigations.annotations import annotated_here
from orchestrator.service.lookup import find_jobs, find_run
from orchestrator.service.remote.client import Remote
from orchestrator.service.views.bug_report import bug_report
from orchestrator.service.views.documents.audits import audit_document
from orchestrator.service.views.scope import Scope

_KEYS_HELP = "Keys of findings, from `farm audit`. The part before the dash stands for all findings with that reason."
InRun = Annotated[str | None, typer.Option("--run", metavar="RUN", help="Default: the newest run that has the keys.")]
Against = Annotated[str | None, typer.Option(metavar="RUN", help="Compare with this one run only.")]
Server = Annotated[
    str | None, typer.Option(metavar="URL", help="Compare with main on the `farm serve` at this address.")
]


def audit(
    context: typer.Context,
    run: RunName = None,
    against: Against = None,
    baseline: Server = None,
    new_only: Annotated[
        bool, typer.Option("--only-new", help="Exit 1 only for high findings that main's newest run doesn't have.")
    ] = False,
    everything: Annotated[bool, typer.Option("--all", help="List every finding and every test.")] = False,
    form: Format = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="First compute all runs' findings again from their results.")
    ] = False,
    as_json: Json = False,
) -> None:
    require_format(form, as_json=as_json)
    _require_one(against, baseline)
    farm = farm_of(context)
    audited = find_run(farm, run)
    baselines = _baselines(farm, audited, against, baseline)
    if rebuild:
        rebuild_audits(farm)
    options = ("--against", against) if against else ("--baseline", baseline) if baseline else ()
    found = replace(audit_run(farm, audited, baselines), options=options)
    if new_only:
        found = only_new(farm, found, baselines, remote=baseline is not None)
    if as_json:
        print_json(audit_document(found))
    elif form:
        print(FORMATS[form](_annotated(farm, found)), end="")
    else:
        print_audit(found, everything=everything)
    raise typer.Exit(audit_exit_code(found))


def _require_one(against: str | None, server: str | None) -> None:
    if server is not None and against is not None:
        raise BadInput("--against and --baseline both choose what to compare with; give one")


def _baselines(farm: Farm, audited: Run, against: str | None, server: str | None) -> list[Baseline] | None:
    if against is None:
        return None if server is None else Remote(server).baselines(farm, find_jobs(farm, audited))
    other = find_run(farm, against)
    if other.id == audited.id:
        raise BadInput(f"--against {against}: that is the run being audited; name an earlier one")
    return run_baselines(farm, other)


def _annotated(farm: Farm, found: Audit) -> Audit:
    try:
        return annotated_here(farm, found, Path.cwd())
    except Unavailable as error:
        say(f"Paths start where pytest did, since {error}", stderr=True)
        return found


def require_format(form: str | None, *, as_json: bool) -> None:
    if form is not None and form not in FORMATS:
        raise BadInput(
            f"--format: unknown value {form!r}; {'use --json' if form == 'json' else suggest(form, FORMATS)}"
        )
    if form and as_json:
        raise BadInput("--format and --json both choose the output; give one")


def accept(
    context: typer.Context,
    keys: Annotated[list[str], typer.Argument(metavar="KEY...", help=_KEYS_HELP)],
    why: Annotated[str, typer.Option(metavar="TEXT", help="Why the change was meant.")],
    run: InRun = None,
    in_repo: Annotated[
        bool, typer.Option("--in-repo", help="Write it into waivers.toml, to be reviewed and to hold in every home.")
    ] = False,
    environment: Annotated[
        str | None, typer.Option("--env", metavar="PATTERN", help="With --in-repo: where it holds; only * is special.")
    ] = None,
    against: Against = None,
    baseline: Server = None,
    new_only: Annotated[
        bool, typer.Option("--only-new", help="With --in-repo: leave out the tests that main has lost too.")
    ] = False,
) -> None:
    _require_one(against, baseline)
    given = {"--env": environment, "--against": against, "--baseline": baseline, "--only-new": new_only or None}
    for option, value in given.items():
        if value is not None and not in_repo:
            raise BadInput(f"{option} is only for an acceptance in waivers.toml; add --in-repo")
    farm = farm_of(context)
    chosen = None if run is None and against is None and baseline is None else find_run(farm, run)
    baselines = _baselines(farm, chosen, against, baseline) if chosen else None
    named = audit_of_keys(farm, keys, chosen, baselines, checks=in_repo)
    if new_only:
        named = only_new(farm, named, baselines, remote=baseline is not None)
        if not named.findings:
            raise BadInput("--only-new: main has all of this too, so the change has nothing to accept")
    found, findings = named.run, named.findings
    if in_repo:
        path, entries = accept_in_repo(farm, found, findings, why, environment, user_name())
        say(f"Added to {path}; commit it with the change:")
        for entry in entries:
            where = "every environment" if entry.environment == "*" else entry.environment
            say(f"  {entry.rule}, {entry.suite} in {where}: {counted(len(entry.tests), 'test')}")
        return
    accepted = accept_findings(farm, found, findings, why, user_name())
    say(f"Accepted on {found.branch}, from {found.title} on:")
    for finding in accepted:
        where = f"{finding.suite} in {finding.environment}"
        say(f"  {finding.key} {finding.rule}, {where}: {counted(len(finding.tests), 'test')}")


def waive(
    context: typer.Context,
    why: Annotated[str, typer.Option(metavar="TEXT", help="Why this can wait.")],
    expires: Annotated[str, typer.Option(metavar="DATE", help="Its last day, such as 2027-03-01; or 30d from now.")],
    keys: Annotated[list[str] | None, typer.Argument(metavar="[KEY]...", help=_KEYS_HELP)] = None,
    run: InRun = None,
    suite: Annotated[
        str | None, typer.Option(metavar="PATTERN", help="Of the suite's name. Required without a key.")
    ] = None,
    environment: Annotated[
        str | None, typer.Option("--env", metavar="PATTERN", help="Of the environment; only * is special.")
    ] = None,
    tests: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Of test ids; repeatable.")] = None,
    rule: Annotated[str | None, typer.Option("--rule", metavar="RULE", help="Such as new-skip.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="PATTERN", help="Of the skip's or failure's reason.")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Who will see to it.")] = None,
    in_database: Annotated[
        bool, typer.Option("--in-database", help="Keep it in the database, where it holds for every folder.")
    ] = False,
) -> None:
    if not keys and suite is None:
        raise BadInput("give a finding's key from `farm audit`, or --suite with other patterns")
    options = {"suite": suite, "environment": environment, "tests": tests, "rule": rule, "reason": reason}
    options |= {"why": why, "expires": settlements.last_day(expires), "owner": owner}
    given = {name: value for name, value in options.items() if value is not None}
    farm = farm_of(context)
    placed = place(farm, *find_findings(farm, keys, find_run(farm, run) if run else None)) if keys else []
    wanted, path = settlements.waivers_for(by_problem(placed), given), waivers_path(farm.config.folder)
    misses_server = settlements.server_reads_another_file(farm)
    # A folder with neither file is no project, and a new file there would be read by nobody.
    in_database = in_database or (misses_server and not (path.exists() or farm.config.written_in))
    settlements.waive(farm, wanted, author_of(user_name(), why), in_file=not in_database)
    added = [waiver for it in wanted for waiver in it.waivers]
    where = f"the database in {farm.config.home.root}" if in_database else path
    say(f"Added {counted(len(added), 'waiver')} to {where}, until {added[0].expires}.")
    if misses_server and not in_database:
        fix = "Add --in-database, or run this in the server's folder."
        say(f"This farm's server reads another waivers.toml, so the waiver doesn't hold there. {fix}", stderr=True)


def undo(
    context: typer.Context,
    keys: Annotated[
        list[str] | None, typer.Argument(metavar="[KEY]...", help="Keys of findings or problems, as they were settled.")
    ] = None,
    waiver: Annotated[
        list[int] | None, typer.Option(metavar="N", help="A waiver by its number, in place of a key; repeatable.")
    ] = None,
    why: Annotated[str, typer.Option(metavar="TEXT", help="Why it is taken back.")] = "",
) -> None:
    """The latest acceptance or waiver of each key goes, with all that was settled as part of the same problem."""
    if not (keys or waiver):
        raise BadInput("give the key of a finding that was accepted or waived, or --waiver with a number")
    farm = farm_of(context)
    done = [settlements.last_settlement(farm, key) for key in keys or ()]
    done += [settlements.settlement_of_waiver(farm, number) for number in waiver or ()]
    settlements.undo(farm, [it.id for it in done], author_of(user_name(), why), may_edit_file=True)
    for it in {it.id: it for it in done}.values():
        say(f"Undone: on {it.at:%Y-%m-%d}, {it.by} {it.summary}.")


def issue(
    context: typer.Context,
    key: Annotated[str, typer.Argument(metavar="KEY", help="The key of a finding or a problem, from `farm audit`.")],
    url: Annotated[
        str | None, typer.Option("--url", metavar="URL", help="Link it to this issue for as long as it stays open.")
    ] = None,
    clear: Annotated[bool, typer.Option("--clear", help="Remove its link.")] = False,
    by: Annotated[str | None, typer.Option(metavar="NAME", help="Who links it. Default: your user name.")] = None,
    run: InRun = None,
) -> None:
    """Without --url or --clear, it prints the report in Markdown."""
    if clear and url is not None:
        raise BadInput("--url sets the link and --clear removes it; give one")
    link = None if url is None else checked_link("--url", url)
    farm = farm_of(context)
    found, findings = find_findings(farm, [key], find_run(farm, run) if run else None)
    if not (link or clear):
        print(bug_report(farm, key, Scope(run=str(found.id))), end="")
        return
    attach(farm, found, findings, AttachmentKind.ISSUE, link, user_name() if by is None else by)
    which = f"{counted(len(findings), 'finding')} on {found.branch}"
    say(f"Linked {which} to {link}" if link else f"Removed the link of {which}.")
