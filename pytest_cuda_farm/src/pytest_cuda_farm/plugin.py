"""The plugin's options and set-up. It changes nothing about the run, and does nothing unless it is asked to."""

from __future__ import annotations

import os
from pathlib import Path
from types import ModuleType

import pytest

from .probe.facts import append_facts_from_child
from .record.recorder import Recorder
from .record.report import ReportWriter, ResultSender
from .session import SESSION, FarmSession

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


def pytest_sessionstart(session: pytest.Session) -> None:
    config, plugins = session.config, session.config.pluginmanager
    file = config.getoption("farm_report") or (_DEFAULT_FILE if _is_loaded_by_name(config) else None)
    if not file or SESSION in config.stash:  # a job of the farm has its own session and journal
        return
    farm = config.stash[SESSION] = FarmSession(config.rootpath, _source(config))
    # pytest calls the last plugin first, so a report goes through the recorder, the sender and the writer in turn.
    writer = None
    if not hasattr(config, "workerinput"):
        path = _absolute(config, file)
        plugins.register(writer := ReportWriter(farm, path))
        append_facts_from_child(path)
    if not plugins.has_plugin("dsession"):
        recorder = Recorder(farm)
        plugins.register(ResultSender(config, farm, recorder, writer))
        plugins.register(recorder)


def _is_loaded_by_name(config: pytest.Config) -> bool:
    """Through `-p`, `PYTEST_PLUGINS` or a conftest's `pytest_plugins`, and not just by being installed."""
    modules = (plugin for plugin in config.pluginmanager.get_plugins() if isinstance(plugin, ModuleType))
    lists = [config.getoption("plugins"), os.environ.get("PYTEST_PLUGINS")]
    lists += [vars(module).get("pytest_plugins") for module in modules]
    return any(_NAME in (names.split(",") if isinstance(names, str) else names) for names in lists if names)


def _source(config: pytest.Config) -> Path:
    """A job's source is as a rule a whole checkout, in which pytest may start further down."""
    root = config.rootpath
    if given := config.getoption("farm_source"):
        if not root.is_relative_to(source := _absolute(config, given)):
            raise pytest.UsageError(f"--farm-source: give pytest's rootdir, {root}, or a folder above it, not {source}")
        return source
    return next((folder for folder in (root, *root.parents) if os.path.exists(folder / ".git")), root)


def _absolute(config: pytest.Config, path: str) -> Path:
    return Path(os.path.abspath(config.invocation_params.dir / os.path.expanduser(path)))
