"""The steps of a run in their order, whoever starts it: it is stored, its jobs run, and its new skips are explained."""

from orchestrator.config.folders import SUITES
from orchestrator.dispatch.dispatcher import Watcher, dispatch
from orchestrator.environments.sources.snapshots import is_experiment
from orchestrator.model.names import checked_label
from orchestrator.model.records import LOCAL, MAIN, Run, RunKind
from orchestrator.plan.matrix import Plan
from orchestrator.service.farm import Farm
from orchestrator.service.investigations.explain import explain_new_skips
from orchestrator.service.runs.execution import queued, resume_jobs
from orchestrator.service.runs.history import record_history
from orchestrator.service.runs.planning import Request, chosen_suites, plan_request, source_folders
from orchestrator.store import runs


def run_request(
    farm: Farm, request: Request, label: str | None, watcher: Watcher, explain_seconds: float | None = None
) -> Run:
    with farm.database.read() as connection:
        runs.require_free_label(connection, checked_label(label))
    plan = plan_request(farm, request)
    branch = request.choices.branch or _default_branch(farm, request)
    return run_plan(farm, plan, RunKind.RUN, label, branch, watcher, explain_seconds)


def run_plan(
    farm: Farm,
    plan: Plan,
    kind: RunKind,
    label: str | None,
    branch: str,
    watcher: Watcher,
    explain_seconds: float | None = None,
) -> Run:
    with queued(farm, plan, kind, label, branch) as run:
        watcher.stored(run)
        dispatch(farm, run.id, watcher)
    record_history(farm, run, watcher)
    explain_new_skips(farm, run, watcher, explain_seconds)
    return run


def resume_run(farm: Farm, run: Run, watcher: Watcher, explain_seconds: float | None = None) -> None:
    resume_jobs(farm, run, watcher)
    record_history(farm, run, watcher)
    explain_new_skips(farm, run, watcher, explain_seconds)


def _default_branch(farm: Farm, request: Request) -> str:
    """An experiment must never move the baseline that everyone's runs are compared with."""
    choices = request.choices
    if choices.with_ or choices.without or choices.source or choices.args:
        return LOCAL
    folders = source_folders(request, chosen_suites(farm, request)).values()
    return LOCAL if any(is_experiment(folder) for folder in folders if not folder.is_relative_to(SUITES)) else MAIN
