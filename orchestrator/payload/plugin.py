"""The pytest plugin's root: settle the options and give each process its part. PYTEST_DONT_REWRITE"""

from __future__ import annotations

from collections.abc import Generator
from pathlib import Path

import pytest

from .causes import conftest_problem
from .collecting import Collecting
from .controlling import Controlling
from .events import own_events
from .layout import REPORT_FILE
from .lifetime import catch_fatal_signals, prepare_pytest_process
from .naming import suite_files
from .plan import own_plan, round_folder
from .recording import Recording
from .sanitizer import LogMarker
from .targets import Targets

prepare_pytest_process()
suite_files()  # before a conftest can change the working folder

_PARSER = pytest.StashKey[pytest.Parser]()


@pytest.hookimpl(wrapper=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, parser: pytest.Parser, args: list[str]
) -> Generator[None]:
    early_config.stash[_PARSER] = parser
    options, files = early_config.known_args_namespace, suite_files()
    if options.confcutdir == str(files.source.parent):
        options.confcutdir = str(_project_root(files.start, files.source))
    if not options.file_or_dir and early_config.inipath and early_config.inipath.parent != files.start:
        args.append(".")  # `testpaths` holds only for a run from the file's own folder
    try:
        return (yield)
    except (Exception, pytest.skip.Exception, SystemExit) as error:
        own_events().emit("problem", text=conftest_problem(error))
        raise


def _project_root(start: Path, source: Path) -> Path:
    """Where pytest stops looking for conftests in a source that doesn't configure it."""
    folders = (folder for folder in (start, *start.parents) if folder.is_relative_to(source))
    return next((f for f in folders if (f / "pyproject.toml").exists() or (f / "setup.py").exists()), start)


@pytest.hookimpl(wrapper=True)
def pytest_cmdline_main(config: pytest.Config) -> Generator[None, object, object]:
    option = config.option
    option.continue_on_collection_errors = True
    option.json_report_file = str(round_folder() / REPORT_FILE)
    # xdist's own restarts repeat and lose tests, so the runner starts a new pytest instead.
    option.maxworkerrestart = "0"
    if getattr(option, "numprocesses", None) and option.dist == "no":
        option.dist = "worksteal"
    return (yield)


@pytest.hookimpl(trylast=True)
def pytest_configure(config: pytest.Config) -> None:
    catch_fatal_signals()  # pytest has just pointed them at standard error


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session: pytest.Session) -> None:
    config = session.config
    worker = getattr(config, "workerinput", {}).get("workerid")
    own_events().emit("session", worker=worker, maxfail=config.getoption("maxfail"))
    if config.pluginmanager.has_plugin("dsession"):
        config.pluginmanager.register(Controlling(session))
    else:
        marker = LogMarker(worker, own_plan().sanitizer) if own_plan().sanitizer else None
        config.pluginmanager.register(Collecting(config, Targets(config, config.stash[_PARSER]), marker))
        config.pluginmanager.register(Recording(marker))


def pytest_keyboard_interrupt(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    own_events().emit("halted", why=str(excinfo.value) or excinfo.typename)


def pytest_internalerror(excinfo: pytest.ExceptionInfo[BaseException]) -> None:
    own_events().emit("halted", why="an internal error: " + excinfo.exconly().strip().splitlines()[-1])


def pytest_sessionfinish(session: pytest.Session) -> None:
    if why := session.shouldfail or session.shouldstop:
        own_events().emit("halted", why=str(why))
