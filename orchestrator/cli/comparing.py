"""`farm diff` and `history`."""

from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json, OnlyEnvironment, OnlySuite, farm_of
from orchestrator.model.errors import BadInput, NotFound

if TYPE_CHECKING:
    from orchestrator.model.records import Job
    from orchestrator.service.opening import Farm


def diff(
    context: typer.Context,
    before: Annotated[str, typer.Argument(metavar="A", help="A run, or an environment.")],
    after: Annotated[str, typer.Argument(metavar="B", help="Another run, or another environment.")],
    run: Annotated[
        str | None, typer.Option("--run", metavar="RUN", help="A and B are environments of it. Default: the newest.")
    ] = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    tests: Annotated[bool, typer.Option("--tests", help="List every test that changed.")] = False,
    as_json: Json = False,
) -> None:
    """Compare the outcomes and facts of two runs or environments."""
    from orchestrator.cli.comparison_report import print_diff
    from orchestrator.cli.terminal import print_json
    from orchestrator.service.browsing import find_jobs, find_run
    from orchestrator.service.comparing import diff_document, diff_jobs

    if run is not None and environment is not None:
        raise BadInput("--env: with --run, A and B already name the environments; leave it out")
    farm = farm_of(context)
    sides: list[list[Job]]
    if run is not None or not (_is_run(farm, before) or _is_run(farm, after)):
        sides = [_environment_jobs(farm, run, suite, name) for name in (before, after)]
    else:
        sides = [find_jobs(farm, find_run(farm, name), suite, environment) for name in (before, after)]
    found = diff_jobs(farm, *sides)
    if as_json:
        print_json(diff_document(found))
    else:
        print_diff(found, with_tests=tests)


def history(
    context: typer.Context,
    test: Annotated[str, typer.Argument(metavar="TEST", help="A test's id, or a part that no other id has.")],
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    branch: Annotated[str | None, typer.Option(metavar="NAME", help="Only this branch.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=10**6, metavar="N", help="How many runs. Default: 20.")] = 20,
    as_json: Json = False,
) -> None:
    """Show one test's recent outcomes, through moves and renames."""
    from orchestrator.cli.comparison_report import print_history
    from orchestrator.cli.terminal import print_json
    from orchestrator.service.history import find_test, history_document, history_of

    farm = farm_of(context)
    found = history_of(farm, *find_test(farm, test, suite), environment=environment, branch=branch, limit=limit)
    if as_json:
        print_json(history_document(found))
    else:
        print_history(found)


def _is_run(farm: "Farm", name: str) -> bool:
    from orchestrator.service.browsing import find_run

    try:
        find_run(farm, name)
    except NotFound:
        return False
    return True


def _environment_jobs(farm: "Farm", run: str | None, suite: str | None, name: str) -> "list[Job]":
    from orchestrator.service.browsing import find_jobs, find_run

    found = find_run(farm, run)
    find_jobs(farm, found, suite)
    try:
        return find_jobs(farm, found, suite, name)
    except NotFound as error:
        what = "no environment" if run else "neither a run nor an environment"
        raise NotFound(f"{name} is {what} of {found.title}; `farm runs` and `farm show` list them") from error
