"""`farm plan` and `build`."""

from functools import partial
from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json, Label, farm_of, with_choices
from orchestrator.model.errors import BadInput

if TYPE_CHECKING:
    from orchestrator.service.planning import Request


SweepName = Annotated[str | None, typer.Option("--sweep", metavar="NAME", help="Plan this [[sweep]] of farm.toml.")]


@with_choices
def plan(
    context: typer.Context, request: "Request", sweep: SweepName = None, label: Label = None, as_json: Json = False
) -> None:
    """List a run's jobs, and where each would go or why it can't."""
    from orchestrator.cli.terminal import print_json, print_table, say, styled
    from orchestrator.model.environment import short_names
    from orchestrator.model.names import checked_label
    from orchestrator.service.documents import plan_document
    from orchestrator.service.planning import plan_request

    checked_label(label)
    if sweep is None:
        planned = plan_request(farm_of(context), request)
    elif request.choices.model_fields_set:
        raise BadInput("--sweep takes all its choices from farm.toml; drop the others, or edit the sweep")
    else:
        from orchestrator.service.sweeping import find_sweep, plan_sweep

        farm = farm_of(context)
        planned = plan_sweep(farm, find_sweep(farm, sweep))
    if as_json:
        print_json(plan_document(planned))
        return
    names = short_names([job.spec.environment for job in planned.jobs])
    numbers = {detail: n for n, detail in enumerate(dict.fromkeys(job.detail for job in planned.jobs), 1)}
    rows = [
        (
            job.spec.suite.name,
            names[job.spec.environment.name],
            job.spec.backend if job.runnable else styled("can't run", "bold red"),
            f"[{numbers[job.detail]}]",
        )
        for job in planned.jobs
    ]
    print_table(["suite", "environment", "backend", "why"], rows)
    say()
    for detail, number in numbers.items():
        say(f"[{number}] {detail}")
    for note in planned.left_out:
        say(styled("note", "dim"), f" {note}")


Push = Annotated[bool, typer.Option("--push", help="Build images and push them to the cluster's registry.")]


@with_choices
def build(context: typer.Context, request: "Request", push: Push = False, as_json: Json = False) -> None:
    """Build a run's environments ahead of time."""
    from orchestrator.cli.terminal import print_json, say, styled
    from orchestrator.model.errors import Unavailable
    from orchestrator.service.building import build_document, build_plan
    from orchestrator.service.planning import plan_request
    from orchestrator.service.pushing import push_request

    farm, tell = farm_of(context), partial(say, stderr=True)
    outcomes = []
    for built in push_request(farm, request, tell) if push else build_plan(farm, plan_request(farm, request), tell):
        outcomes.append(built)
        state = styled("failed", "bold red") if built.problem else styled("ready", "green")
        what = f" {built.spec.suite.name} in {built.spec.environment.name}: "
        say(state, what, built.problem or f"{built.backend} on {built.host}", stderr=as_json)
    if as_json:
        print_json(build_document(outcomes))
    if any(built.problem for built in outcomes):
        raise typer.Exit(Unavailable.exit_code)
