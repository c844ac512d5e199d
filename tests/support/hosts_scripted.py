"""Hosts whose attempts end when a test says so, for the dispatcher's decisions. The database is real."""

import json
import threading
import time
from dataclasses import replace

from orchestrator.backends.protocol import Phase, State
from orchestrator.backends.registry import BACKENDS
from orchestrator.config.choices import Choices
from orchestrator.config.folders import Home
from orchestrator.config.settings import Config, Settings
from orchestrator.dispatch.dispatcher import Watcher, dispatch
from orchestrator.dispatch.fleet import in_background
from orchestrator.dispatch.health import remembered_pool
from orchestrator.model.errors import HostLost
from orchestrator.model.hosts import Gpu, Host
from orchestrator.model.job import Lock
from orchestrator.model.records import RunKind
from orchestrator.model.suite import Suite
from orchestrator.plan.matrix import plan_jobs
from orchestrator.service.farm import open_farm
from orchestrator.service.runs.execution import queued
from orchestrator.service.views.documents.runs import run_document
from orchestrator.store import runs
from pytest_cuda_farm.journal import JOURNAL_FORMAT
from tests.support.farm import eventually

FACTS = {"gpus": [{"name": "any"}], "libraries": {"nvrtc": {"found_via": "site-packages", "version": "13.0"}}}


def write_events(attempt, *events):
    with attempt.journal.open("a") as journal:
        journal.writelines(json.dumps(event, separators=(",", ":")) + "\n" for event in events)


class ScriptedHost:
    """Each suite has the tests `first` and `second`. `first` passes at once, and `second` unless it is `held`."""

    def __init__(self, name, *models, cluster=False, driver=None, platform="linux-64", exclusive=False):
        self.driver, self.platform, self.exclusive = driver, platform, exclusive
        self.workers, self.surveys, self.gpu_mib = [], 0, 8000
        self.name, self.models, self.cluster = name, models, cluster
        self.down = self.loses_attempts = False
        self.started, self.prepared, self.polls = [], [], 0
        self.held, self.outcome = set(), "passed"
        self.attempts = {}

    def _answer(self):
        if self.down:
            raise HostLost("no route to host")

    def survey(self):
        self.surveys += 1
        self._answer()
        alike = {"memory_mib": self.gpu_mib, "exclusive": self.exclusive}
        gpus = [Gpu(uuid=f"{self.name}-{n}", name=model, **alike) for n, model in enumerate(self.models)]
        known = {"backend": "docker", "platform": self.platform, "cores": 8}
        return Host(name=self.name, gpus=gpus, driver=self.driver, **known)

    def prepare(self, spec, lock, say):
        self._answer()
        self.prepared.append(spec.suite.name)
        return lock or Lock(key="key")

    def start(self, attempt):
        self._answer()
        order = json.loads((attempt.folder / "order.json").read_text())
        done = order["done"]
        self.workers.append(order["workers"])
        write_events(
            attempt,
            {"kind": "journal", "format": JOURNAL_FORMAT, "started": time.time()},
            {"kind": "facts", "facts": FACTS},
            {"kind": "collected", "ids": [test for test in ("first", "second") if test not in done]},
            *([] if done else [{"kind": "result", "id": "first", "outcome": "passed"}]),
        )
        self.attempts[attempt.name] = attempt
        self.started.append(attempt.spec.suite.name)

    def poll(self, attempts):
        self._answer()
        self.polls += 1
        return {attempt.name: self._state(attempt) for attempt in attempts}

    def _state(self, attempt):
        if self.loses_attempts or attempt.name not in self.attempts:
            return State(Phase.LOST, "it vanished")
        if self.held & {attempt.spec.suite.name, "*"}:
            return State(Phase.RUNNING)
        write_events(
            attempt, {"kind": "result", "id": "second", "outcome": self.outcome}, {"kind": "end", "stopped": False}
        )
        return State(Phase.ENDED)

    def stop(self, attempt):
        self._answer()

    def remove(self, name):
        self._answer()
        self.attempts.pop(name, None)

    def names(self, prefix):
        self._answer()
        return [name for name in list(self.attempts) if name.startswith(prefix)]


def stand_in(monkeypatch, hosts, **traits):
    if hosts:
        traits["is_cluster"] = any(host.cluster for host in hosts)
    monkeypatch.setitem(BACKENDS, "docker", replace(BACKENDS["docker"], **traits))
    monkeypatch.setattr("orchestrator.backends.docker.backend.hosts", lambda _: {host.name: host for host in hosts})


class ScriptedFarm:
    """Its hosts stand in for the Docker engines. Each run gets its own `Farm`, as another process would."""

    def __init__(self, folder, monkeypatch):
        self._config = Config(
            Settings(host=[{"name": "unused"}], defaults={"backend": "docker"}), folder, Home(folder / "home")
        )
        self._monkeypatch = monkeypatch
        self.shutting_down = threading.Event()
        self.threads = []

    def use(self, *hosts, poll_seconds=0.02, patience_seconds=60):
        stand_in(self._monkeypatch, hosts, poll_seconds=poll_seconds, patience_seconds=patience_seconds)
        return hosts

    def configure(self, **settings):
        self._config = replace(self._config, settings=self._config.settings.model_copy(update=settings))

    def open(self):
        return open_farm(self._config)

    def plan(self, *suites, **choices):
        pool = remembered_pool(self.open(), "docker", choices.get("host", ()))
        return plan_jobs(Choices(**choices), [Suite(name=it) if isinstance(it, str) else it for it in suites], [pool])

    def start(self, label, *suites, kind=RunKind.RUN, **choices):
        farm, plan = self.open(), self.plan(*suites, **choices)

        def work():
            with queued(farm, plan, kind, label, "main") as run:
                dispatch(farm, run.id, Watcher(detach=self.shutting_down.is_set))

        self.threads.append(thread := in_background(work))
        eventually(lambda: self.find(label) or thread.done())
        return thread

    def run(self, label, *suites, **choices):
        self.start(label, *suites, **choices).result(120)
        return self.jobs(label)

    def find(self, label):
        with self.open().database.read() as connection:
            return runs.run_labelled(connection, label)

    def jobs(self, label):
        return run_document(self.open(), self.find(label))["jobs"]

    def close(self):
        self.shutting_down.set()
        for thread in self.threads:
            thread.exception(120)
