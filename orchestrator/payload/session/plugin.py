"""The plugin that a job names with `-p`: settles the options and gives each process its hooks. PYTEST_DONT_REWRITE"""

from __future__ import annotations

import os
from collections.abc import Generator
from pathlib import Path

import pytest

from pytest_cuda_farm.journal import (
    ProblemRecord,
)
from pytest_cuda_farm.record.causes import Describer
from pytest_cuda_farm.record.recorder import Recorder
from pytest_cuda_farm.session import SESSION
from pytest_cuda_farm.work.tracker import work_tracker

from ..events import (
    REPORT_FILE,
    ROUND_VARIABLE,
    Halted,
    SessionStarted,
)
from ..scheduler.controller import XdistController
from .collection import CollectionHooks
from .execution import ExecutionHooks
from .garbage import GarbageHooks
from .instruments import INSTRUMENTS
from .state import JobSession, LogMarker
from .targets import Targets

# Taking the name keeps out the entry point of any other version, and a suite's own `--farm-report` stays valid.
pytest_plugins = ["pytest_cuda_farm"]


def pytest_addoption(parser: pytest.Parser, pluginmanager: pytest.PytestPluginManager) -> None:
    """The earliest hook: no conftest has yet changed the working folder or made a skip."""
    config = pluginmanager.get_plugin("pytestconfig")
    assert isinstance(config, pytest.Config)
    job = config.stash[SESSION] = JobSession(Path(os.environ[ROUND_VARIABLE]))
    pluginmanager.register(SessionHooks(job, parser))
    pluginmanager.register(GarbageHooks(lazy=job.plan.lazy_gc))
    for name in job.plan.instruments:
        pluginmanager.register(INSTRUMENTS[name](job))


class SessionHooks:
    def __init__(self, job: JobSession, parser: pytest.Parser) -> None:
        self._job = job
        self._parser = parser

    @pytest.hookimpl(wrapper=True)
    def pytest_load_initial_conftests(self, early_config: pytest.Config, args: list[str]) -> Generator[None]:
        options, files = early_config.known_args_namespace, self._job.files
        if options.confcutdir == str(files.source.parent):
            options.confcutdir = str(_project_root(files.start, files.source))
        if not options.file_or_dir and early_config.inipath and early_config.inipath.parent != files.start:
            args.append(".")  # `testpaths` holds only for a run from the file's own folder
        work_tracker(early_config)
        try:
            return (yield)
        except (Exception, pytest.skip.Exception, SystemExit) as error:
            self._job.events.write(ProblemRecord(Describer(files).conftest_problem(error)))
            raise

    @pytest.hookimpl(wrapper=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None, object, object]:
        option = config.option
        option.continue_on_collection_errors = True
        option.json_report_file = str(self._job.folder / REPORT_FILE)
        # xdist's own restarts repeat and lose tests, so the runner starts a new pytest instead.
        option.maxworkerrestart = "0"
        if getattr(option, "numprocesses", None) and option.dist == "no":
            option.dist = "worksteal"
        return (yield)

    @pytest.hookimpl(trylast=True)
    def pytest_configure(self) -> None:
        self._job.catch_fatal_signals()  # pytest has just pointed them at standard error

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        job, config, plugins = self._job, session.config, session.config.pluginmanager
        worker = getattr(config, "workerinput", {}).get("workerid")
        job.events.write(SessionStarted(worker, config.getoption("maxfail") or 0))
        if plugins.has_plugin("dsession"):
            plugins.register(XdistController(session, job.plan, job.folder, job.events))
            return
        recorder, marker = Recorder(job, work_tracker(config)), LogMarker(job, worker) if job.plan.sanitizer else None
        plugins.register(recorder)
        plugins.register(CollectionHooks(job, config, recorder, Targets(job, config, self._parser), marker))
        plugins.register(ExecutionHooks(job, recorder, marker))

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._job.events.write(Halted(str(excinfo.value) or excinfo.typename))

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self._job.events.write(Halted("an internal error: " + excinfo.exconly().strip().splitlines()[-1]))

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if why := session.shouldfail or session.shouldstop:
            self._job.events.write(Halted(str(why)))


def _project_root(start: Path, source: Path) -> Path:
    """Where pytest stops looking for conftests in a source that doesn't configure it."""
    folders = (folder for folder in (start, *start.parents) if folder.is_relative_to(source))
    return next((f for f in folders if (f / "pyproject.toml").exists() or (f / "setup.py").exists()), start)
