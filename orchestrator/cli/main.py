"""The `farm` command: the table of subcommands, and expected errors as one line and an exit code.

A command's module is imported only when that command is called, so `--help`, `--version` and typos stay quick.
"""

import gc
import importlib
import inspect
import io
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer
from typer.core import TyperCommand, TyperGroup

from orchestrator.cli.output.terminal import hinted, repeat_config, say
from orchestrator.model.errors import BadInput, FarmError


class Command(NamedTuple):
    """A function of `commands/MODULE.py`, named like the command. Its docstring, if any, continues the summary."""

    module: str
    summary: str


# In the order of `farm --help` and of the command reference.
GROUPS = {
    "Run tests and read the results": {
        "run": Command("run", "Run suites, store the results and report the findings."),
        "audit": Command("audit", "Show the tests that stopped running, and false skip reasons."),
        "show": Command("results", "Show a run's jobs and findings, or one finding in full."),
        "runs": Command("results", "List runs, newest first."),
        "check": Command("investigate", "Show what a change stopped testing."),
        "import": Command("results", "Store a report from your own CI."),
        "serve": Command("serve", "Serve the dashboard and its API, and fire the sweeps."),
    },
    "Get started": {
        "demo": Command("serve", "Run an example over several nights, with no GPU, and serve it."),
        "init": Command("admin", "Write a commented farm.toml and suite file."),
        "doctor": Command("admin", "Check Docker, the GPU runtime, driver, disk and package indexes."),
    },
    "Find the cause": {
        "bisect": Command("investigate", "Name the commit, release or variable that caused a finding."),
        "explain": Command("investigate", "Trace a skipped test, and show the exceptions behind its skip."),
        "logs": Command("results", "Print the build and pytest logs of a run's jobs."),
        "diff": Command("compare", "Compare the outcomes and facts of two runs or environments."),
        "history": Command("compare", "Show one test's recent outcomes, through moves and renames."),
        "shell": Command("run", "Open a shell in a job's exact environment."),
    },
    "Settle a finding": {
        "accept": Command("audit", "Record that a change was meant, and reset its tests' baseline."),
        "waive": Command("audit", "Add a waiver to waivers.toml, by finding or by pattern."),
        "undo": Command("audit", "Take back an acceptance or a waiver, so that its finding is open again."),
        "issue": Command("audit", "Print a finding as a bug report, or link it to its issue."),
    },
    "Find gaps in a suite": {
        "coverage": Command("compare", "Show the tests and checks that ran nowhere, and why."),
        "challenge": Command("investigate", "Lift a run's conditional skips, and list those that are stale."),
        "lint": Command("investigate", "Find test code that would hide a regression, without running it."),
    },
    "Control runs": {
        "plan": Command("run", "List a run's jobs, and where each would go or why it can't."),
        "build": Command("run", "Build a run's environments ahead of time."),
        "resume": Command("run", "Run the tests of a run that have no outcome yet."),
        "cancel": Command("run", "Stop a run, keeping what has finished."),
        "sweep": Command("serve", "Fire a sweep now and send its message, or list the sweeps."),
    },
    "Exchange results": {
        "probe": Command("results", "Print this machine's facts, for `farm import --facts`."),
        "push": Command("results", "Send a run to a team's server, with the token in FARM_TOKEN."),
        "export": Command("results", "Write a run's JUnit XML, raw reports, logs and facts."),
    },
    "Maintain the farm": {
        "hosts": Command("admin", "List the hosts with their GPUs and health, or drain one."),
        "tokens": Command("serve", "List, create or revoke the tokens of the dashboard and its API."),
        "gc": Command("admin", "Remove old runs, images and caches, sparing baselines."),
        "backup": Command("admin", "Copy the database, even while runs go on."),
    },
}
COMMANDS = {name: command for group in GROUPS.values() for name, command in group.items()}
# Imports make a few hundred thousand lasting objects, which Python's default of 700 would scan again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = _config_first(sys.argv[1:]) or ["--help"]
    try:
        status = build_app()(arguments, prog_name="farm", standalone_mode=False)
    except typer.TyperException as error:
        status = _report(error.format_message(), BadInput.exit_code)
    except FarmError as error:
        status = _report(str(error), error.exit_code)
    except OSError as error:
        status = _report(str(error), FarmError.exit_code)
    gc.freeze()  # or the interpreter would search all those objects for cycles as it ends
    sys.exit(status)


def build_app() -> typer.Typer:
    app = _new_app()
    app.callback(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})(
        _farm
    )
    return app


def load_command(name: str) -> Any:
    module = importlib.import_module(f"orchestrator.cli.commands.{COMMANDS[name].module}")
    function = getattr(module, "import_" if name == "import" else name)
    app = _new_app()
    app.command(name, cls=_PassThrough, help=f"{COMMANDS[name].summary}\n\n{inspect.getdoc(function) or ''}")(function)
    return typer.main.get_command(app)


def _new_app() -> typer.Typer:
    return typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)


class _Commands(TyperGroup):
    """Lists and suggests commands from the table, and loads only the one that is called."""

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.commands = {name: TyperCommand(name) for name in COMMANDS}

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        return load_command(cmd_name) if cmd_name in COMMANDS else None

    def format_commands(self, ctx: Any, formatter: Any) -> None:
        width = max(map(len, COMMANDS))
        for title, group in GROUPS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), command.summary) for name, command in group.items()])


class _PassThrough(TyperCommand):
    """Keeps what follows `--` for pytest, so that a stray word before it is an error and not a test path."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        takes_choices = any(parameter.name == "no_gpu" for parameter in self.params)
        end = args.index("--") if takes_choices and "--" in args else len(args)
        super().parse_args(ctx, args[:end])
        ctx.args = args[end + 1 :]
        return args[end + 1 :]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version  # at the top, it would add half to the time of `--help`

        print(f"cuda-farm {version('cuda-farm')}")
        raise typer.Exit


def _farm(
    context: typer.Context,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings for any command. Default: farm.toml, if it's here.")
    ] = None,
    _version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run CUDA Python test suites in every install mode, and find the skips that hide regressions.

    `farm COMMAND --help` gives a command's options.

    Exit codes: 0 clean, 1 a failed test or a high finding, 2 bad input, 3 incomplete.
    """
    context.obj = config
    repeat_config(config)


def _config_first(arguments: list[str]) -> list[str]:
    """`--config` belongs to every command, so it may also stand after the command's name."""
    for index, word in enumerate(arguments):
        if word == "--":
            break
        if word.startswith("--config="):
            return ["--config", word.partition("=")[2], *arguments[:index], *arguments[index + 1 :]]
        if word == "--config":
            given = arguments[index : index + 2]
            return [*given, *arguments[:index], *arguments[index + 2 :]] if len(given) == 2 else given
    return arguments


def _report(message: str, status: int) -> int:
    for line in f"farm: {hinted(message)}".replace("\r\n", "\n").split("\n"):
        say(line.expandtabs(), stderr=True)
    return status
