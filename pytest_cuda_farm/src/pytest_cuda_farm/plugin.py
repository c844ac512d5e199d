"""The plugin's options and set-up. It changes nothing about the run, and does nothing unless it is asked to."""

from __future__ import annotations

import os
from argparse import Namespace
from pathlib import Path
from types import ModuleType

import pytest

from .probe.facts import append_facts, call_in_child
from .record.recorder import Recorder
from .record.report import ReportWriter, ResultSender
from .session import SESSION, FarmSession
from .source.origin import append_source
from .work.tracker import work_tracker

_NAME = "pytest_cuda_farm"
_DEFAULT_FILE = "farm-report.jsonl"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cuda-farm")
    group.addoption(
        "--farm-report",
        metavar="FILE",
        help=f"write a report for `farm import` (default: none, or {_DEFAULT_FILE} under `-p {_NAME}`)",
    )
    group.addoption(
        "--farm-source",
        metavar="DIR",
        help="the folder that {source} stands for in the report's ids (default: the git checkout, or else the rootdir)",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> None:
    """Conftests, and the helpers that they import, have checks and handlers too."""
    if _report_file(early_config, early_config.known_args_namespace):
        work_tracker(early_config)


def pytest_sessionstart(session: pytest.Session) -> None:
    config, plugins = session.config, session.config.pluginmanager
    if not (file := _report_file(config, config.option)):
        return
    farm = config.stash[SESSION]
    # pytest calls the last plugin first, so a report goes through the recorder, the sender and the writer in turn.
    writer = None
    if not hasattr(config, "workerinput"):
        path = _absolute(config, file)
        plugins.register(writer := ReportWriter(farm, path))
        start, source, installed = str(farm.files.start), str(farm.files.source), bool(config.getoption("pyargs"))
        call_in_child(append_facts, file=str(path), env={}, folders=[source, start])
        call_in_child(append_source, file=str(path), start=start, source=source, installed=installed)
    if not plugins.has_plugin("dsession"):
        recorder = Recorder(farm, work_tracker(config))
        plugins.register(ResultSender(config, farm, recorder, writer))
        plugins.register(recorder)


def _report_file(config: pytest.Config, options: Namespace) -> str | None:
    """Starts the session where a report is wanted. A job of the farm has its own session and journal."""
    if SESSION in config.stash and type(config.stash[SESSION]) is not FarmSession:
        return None
    file = getattr(options, "farm_report", None) or (_DEFAULT_FILE if _is_loaded_by_name(config, options) else None)
    if file and SESSION not in config.stash:
        config.stash[SESSION] = FarmSession(config.rootpath, _source(config, getattr(options, "farm_source", None)))
    return file


def _is_loaded_by_name(config: pytest.Config, options: Namespace) -> bool:
    """Through `-p`, `PYTEST_PLUGINS` or a conftest's `pytest_plugins`, and not just by being installed."""
    modules = (plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, ModuleType))
    lists = [options.plugins, os.environ.get("PYTEST_PLUGINS")]
    lists += [vars(module).get("pytest_plugins") for module in modules]
    return any(_NAME in (names.split(",") if isinstance(names, str) else names) for names in lists if names)


def _source(config: pytest.Config, given: str | None) -> Path:
    """A job's source is as a rule a whole checkout, in which pytest may start further down."""
    root = config.rootpath
    if given:
        if not root.is_relative_to(source := _absolute(config, given)):
            raise pytest.UsageError(f"--farm-source: give pytest's rootdir, {root}, or a folder above it, not {source}")
        return source
    return next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), root)


def _absolute(config: pytest.Config, path: str) -> Path:
    return Path(os.path.abspath(config.invocation_params.dir / os.path.expanduser(path)))
