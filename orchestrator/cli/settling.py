"""`farm accept` and `waive`."""

from typing import Annotated

import typer

from orchestrator.cli.options import farm_of
from orchestrator.cli.text import counted
from orchestrator.model.errors import BadInput

_KEYS_HELP = "Keys of findings, from `farm audit`. The part before the dash stands for all findings with that reason."
InRun = Annotated[str | None, typer.Option("--run", metavar="RUN", help="Default: the newest run that has the keys.")]


def accept(
    context: typer.Context,
    keys: Annotated[list[str], typer.Argument(metavar="KEY...", help=_KEYS_HELP)],
    why: Annotated[str, typer.Option(metavar="TEXT", help="Why the change was meant.")],
    run: InRun = None,
) -> None:
    """Record that a change was meant, and reset its tests' baseline."""
    from orchestrator.cli.terminal import say
    from orchestrator.service.browsing import find_run
    from orchestrator.service.settling import accept_findings, find_findings

    farm = farm_of(context)
    found, findings = find_findings(farm, keys, None if run is None else find_run(farm, run))
    accepted = accept_findings(farm, found, findings, why, _user())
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
    suite: Annotated[str | None, typer.Option(metavar="PATTERN", help="Required without a key.")] = None,
    environment: Annotated[str | None, typer.Option("--env", metavar="PATTERN", help="Only * is special.")] = None,
    tests: Annotated[list[str] | None, typer.Option(metavar="PATTERN", help="Of test ids; repeatable.")] = None,
    rule: Annotated[str | None, typer.Option("--rule", metavar="RULE", help="Such as new-skip.")] = None,
    reason: Annotated[str | None, typer.Option(metavar="PATTERN", help="Of the skip's or failure's reason.")] = None,
    owner: Annotated[str | None, typer.Option(metavar="NAME", help="Who will see to it.")] = None,
) -> None:
    """Add a waiver to waivers.toml, by finding or by pattern."""
    from orchestrator.cli.terminal import say
    from orchestrator.config.files import validate_options
    from orchestrator.config.waivers import Waiver
    from orchestrator.service.browsing import find_run
    from orchestrator.service.settling import add_waivers, find_findings, waiver_scopes

    if not keys and suite is None:
        raise BadInput("give a finding's key from `farm audit`, or --suite with other patterns")
    options = {"suite": suite, "environment": environment, "tests": tests, "rule": rule, "reason": reason}
    options |= {"why": why, "expires": _day(expires), "owner": owner}
    given = {name: value for name, value in options.items() if value is not None}
    farm = farm_of(context)
    scopes = waiver_scopes(find_findings(farm, keys, find_run(farm, run) if run else None)[1]) if keys else [{}]
    waivers = [validate_options(scope | given, Waiver) for scope in scopes]
    distinct = [waiver for index, waiver in enumerate(waivers) if waiver not in waivers[:index]]
    path = add_waivers(farm, distinct)
    say(f"Added {counted(len(distinct), 'waiver')} to {path}, until {distinct[0].expires}.")


def _day(text: str) -> str:
    import re
    from datetime import UTC, datetime, timedelta

    if days := re.fullmatch(r"([0-9]{1,4})d", text):
        return str(datetime.now(UTC).date() + timedelta(days=int(days[1])))
    return text


def _user() -> str:
    import getpass

    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "an unnamed user"
