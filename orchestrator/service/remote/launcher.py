"""Runs requests in the background of a server, stops them with it, and takes up those left on a cluster."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import ExitStack
from functools import partial
from types import TracebackType
from typing import Self
from weakref import WeakSet

from orchestrator.config.choices import Choices
from orchestrator.dispatch.dispatcher import Watcher
from orchestrator.dispatch.fleet import Fleet
from orchestrator.model.activity import Action, Activity, Author
from orchestrator.model.errors import BadInput, FarmError
from orchestrator.model.records import Run, RunKind
from orchestrator.service.farm import Farm, reread_config
from orchestrator.service.findings.activity import Placed, activity_of, findings_counted, record
from orchestrator.service.findings.settlements import serving_waivers
from orchestrator.service.investigations.bisect import bisect_finding, is_being_bisected, lead_for_search
from orchestrator.service.lifecycle import resume_run, run_plan, run_request
from orchestrator.service.lookup import find_run
from orchestrator.service.runs.execution import detached_runs
from orchestrator.service.runs.planning import Request
from orchestrator.service.runs.reruns import plan_rerun, rerunnable
from orchestrator.service.sweeps.execution import find_sweep, fire_now
from orchestrator.service.sweeps.firings import sweep_states
from orchestrator.store.runs import owned_runs

STOP_SECONDS = 15.0

log = logging.getLogger(__name__)


class Launcher:
    """When its block ends, its runs are stopped with what has finished stored, ready for `farm resume`."""

    def __init__(self, farm: Farm) -> None:
        self._farm = farm
        self._stopping = threading.Event()
        self._threads: WeakSet[threading.Thread] = WeakSet()
        self._held = ExitStack()
        # Until an action is recorded, the same form sent twice would start it twice.
        self._starting = threading.Lock()

    def __enter__(self) -> Self:
        self._held.enter_context(serving_waivers(self._farm))
        for run in detached_runs(self._farm):
            # A sweep's run is the scheduler's, which also owes its message.
            if run.kind is not RunKind.SWEEP:
                self._spawn(partial(self._resume, run))
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self._stopping.set()
        deadline = time.monotonic() + STOP_SECONDS
        for thread in list(self._threads):
            thread.join(max(0, deadline - time.monotonic()))
        self._held.close()

    def start(self, choices: Choices, label: str | None) -> int:
        """The run's id, once it is planned and stored. Raises whatever kept it from getting that far."""
        return self._begin(
            lambda farm, watcher: run_request(farm, Request(choices, farm.config.folder), label, watcher)
        )

    def rerun(self, placed: Sequence[Placed], author: Author) -> Activity:
        """Leaves out the findings of jobs that were uploaded."""
        own = self._own(placed)

        def work(farm: Farm, watcher: Watcher) -> None:
            plan, branch = plan_rerun(farm, own)
            run_plan(farm, plan, RunKind.RUN, None, branch, watcher)

        with self._starting:
            self._refuse_repeat(own)
            return self._record(
                Action.RERUN, author, f"reran the tests of {findings_counted(own)}", own, self._begin(work)
            )

    def sweep(self, name: str, author: Author) -> Activity:
        def work(farm: Farm, watcher: Watcher) -> None:
            sweep = find_sweep(farm, name)
            if any(it.name == name and it.running for it in sweep_states(farm)):
                raise BadInput(f"sweep {name} is still running; wait for it, or cancel its run")
            fire_now(farm, sweep, None, watcher)

        with self._starting:
            return self._record(Action.SWEEP, author, f"started the sweep {name}", (), self._begin(work))

    def bisect(self, placed: Sequence[Placed], author: Author) -> Activity:
        """Returns once the search has begun. Its steps and result are stored with the finding."""
        own = self._own(placed)
        lead = lead_for_search([finding for _, finding in own])
        if lead is None:
            raise BadInput(f"the rule {own[0][1].rule} compares with no baseline, so there is no change to search")
        if lead.evidence.culprits:
            raise BadInput(f"{lead.key} has its culprit already; `farm bisect {lead.key} --again` searches anew")
        if is_being_bisected(self._farm, lead):
            raise BadInput(f"{lead.key} is being bisected already")
        run = find_run(self._farm, next(str(job.run_id) for job, finding in own if finding is lead))
        self._begin(lambda farm, watcher: bisect_finding(farm, lead.key, run, watcher))
        return self._record(Action.BISECT, author, f"began to bisect {lead.key}", own)

    def _record(
        self, action: Action, author: Author, summary: str, placed: Sequence[Placed], started: int | None = None
    ) -> Activity:
        with self._farm.database.write() as connection:
            return record(connection, action, author, summary, placed, started=started)

    def _refuse_repeat(self, placed: Sequence[Placed]) -> None:
        keys = {finding.key for _, finding in placed}
        with self._farm.database.read() as connection:
            under_way = {run.id for run in owned_runs(connection)}
            for it in activity_of(connection, "key", keys):
                if it.run in under_way and keys <= set(it.keys):
                    raise BadInput(f"run {it.run}, which {it.by} started, is running these tests already")

    def _own(self, placed: Sequence[Placed]) -> list[Placed]:
        with self._farm.database.read() as connection:
            own = rerunnable(connection, placed)
        if own:
            return own
        if all(finding.about_job for _, finding in placed):
            raise BadInput("an incomplete job has no tests of its own to run again; `farm resume` its run")
        raise BadInput("its run was imported or pushed, and the farm runs nothing that an upload describes")

    def _begin(self, operation: Callable[[Farm, Watcher], object]) -> int:
        """The id of the run that the operation tells its watcher of. The rest goes on in the background."""
        config = reread_config(self._farm.config)
        farm = Farm(config, self._farm.database, Fleet(config))
        stored: Future[Run] = Future()

        def note_first(run: Run) -> None:
            if not stored.done():
                stored.set_result(run)

        def work() -> None:
            try:
                operation(farm, Watcher(detach=self._stopping.is_set, stored=note_first))
            except Exception as error:
                if stored.done():
                    _log_failure(stored.result(), error)
                else:
                    stored.set_exception(error)

        self._spawn(work)
        return stored.result().id

    def _resume(self, run: Run) -> None:
        log.info("Taking up %s, whose jobs went on in the cluster", run.title)
        farm = Farm(self._farm.config, self._farm.database, Fleet(self._farm.config))
        try:
            resume_run(farm, run, Watcher(detach=self._stopping.is_set))
        except Exception as error:
            _log_failure(run, error)

    def _spawn(self, work: Callable[[], None]) -> None:
        # A thread that waits for a silent host mustn't hold up the exit; its run is then recovered as if killed.
        thread = threading.Thread(target=work, daemon=True)
        thread.start()
        self._threads.add(thread)


def _log_failure(run: Run, error: Exception) -> None:
    log.error("Run %s: %s", run.id, error, exc_info=not isinstance(error, FarmError))
