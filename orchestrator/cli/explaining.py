"""`farm explain`, and the explanations that a run makes by itself."""

from typing import TYPE_CHECKING, Annotated

import typer

from orchestrator.cli.options import Json, OnlyEnvironment, OnlySuite, farm_of

if TYPE_CHECKING:
    from orchestrator.dispatch.dispatcher import Watcher
    from orchestrator.model.baselines import Baseline
    from orchestrator.model.records import Run
    from orchestrator.service.opening import Farm

ExplainSeconds = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, max=10**6, help="Time for explaining new skips; 0 for none. Default: 180."),
]


def explain(
    context: typer.Context,
    test: Annotated[str, typer.Argument(metavar="TEST", help="A skipped test's id, or the end of it.")],
    run: Annotated[str | None, typer.Option("--run", metavar="RUN", help="Default: the newest run.")] = None,
    suite: OnlySuite = None,
    environment: OnlyEnvironment = None,
    as_json: Json = False,
) -> None:
    """Trace a skipped test, and show the exceptions behind its skip."""
    from orchestrator.cli.explanation_report import print_explanation
    from orchestrator.cli.progress import watching
    from orchestrator.cli.terminal import print_json
    from orchestrator.service import explaining
    from orchestrator.service.browsing import find_run
    from orchestrator.service.investigation_documents import explanation_document

    farm = farm_of(context)
    skipped = explaining.find_skipped(farm, find_run(farm, run), test, suite, environment)
    with watching() as watcher:
        explanation = explaining.explain(farm, skipped, watcher)
    if as_json:
        print_json(explanation_document(explanation))
    else:
        print_explanation(explanation)


def explain_run(
    farm: "Farm", run: "Run", watcher: "Watcher", seconds: int | None, baselines: "list[Baseline] | None" = None
) -> None:
    """Between a run's last job and its report."""
    from dataclasses import replace
    from functools import cache

    from orchestrator.cli.terminal import say
    from orchestrator.service.explaining import explain_new_skips

    announce = cache(lambda: say("Tracing the new skips to their causes", stderr=True))
    quiet = replace(watcher, show=lambda jobs, activity: announce())
    for line in explain_new_skips(farm, run, quiet, seconds, baselines):
        say(line, stderr=True)
