"""The `farm` command: finds the subcommand, and turns expected errors into one line and an exit code.

Command modules import the service inside their functions, so that `--help` and typos cost nothing.
"""

import gc
import importlib
import io
import sys
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli import options
from orchestrator.cli.output.terminal import visible
from orchestrator.model.errors import BadInput, FarmError

# Each command is a function of the same name in its module; `import` is spelt `import_`.
COMMANDS = {
    "run": "run",
    "plan": "run",
    "build": "run",
    "resume": "run",
    "cancel": "run",
    "import": "results",
    "probe": "results",
    "show": "results",
    "runs": "results",
    "logs": "results",
    "export": "results",
    "audit": "audit",
    "accept": "audit",
    "waive": "audit",
    "coverage": "compare",
    "diff": "compare",
    "history": "compare",
    "challenge": "investigate",
    "explain": "investigate",
    "check": "investigate",
    "shell": "run",
    "lint": "investigate",
    "serve": "serve",
    "demo": "serve",
    "push": "results",
    "sweep": "serve",
    "hosts": "admin",
    "gc": "admin",
    "backup": "admin",
    "init": "admin",
    "doctor": "admin",
}
# Imports make a few hundred thousand lasting objects, which Python's default of 700 would scan again and again.
_OBJECTS_BETWEEN_COLLECTIONS = 200_000


def main() -> None:
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    arguments = _config_first(sys.argv[1:]) or ["--help"]
    try:
        status = build_app(arguments)(arguments, prog_name="farm", standalone_mode=False)
    except typer.TyperException as error:
        status = _report(error.format_message(), BadInput.exit_code)
    except FarmError as error:
        status = _report(str(error), error.exit_code)
    except OSError as error:
        status = _report(str(error), FarmError.exit_code)
    gc.freeze()  # or the interpreter would search all those objects for cycles as it ends
    sys.exit(status)


def build_app(arguments: list[str]) -> typer.Typer:
    """With only the command that the arguments name, where they name one."""
    app = typer.Typer(add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
    app.callback(context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 120})(_farm)
    named = arguments[2:3] if arguments[:1] == ["--config"] else arguments[:1]
    for name in [name for name in named if name in COMMANDS] or COMMANDS:
        module = importlib.import_module(f"orchestrator.cli.commands.{COMMANDS[name]}")
        app.command(name, cls=options.PassThrough)(getattr(module, name, None) or getattr(module, f"{name}_"))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"cuda-farm {version('cuda-farm')}")
        raise typer.Exit


def _farm(
    context: typer.Context,
    config: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Settings for any command. Default: farm.toml, if it's here.")
    ] = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    """Run CUDA Python test suites in every install mode, and find the skips that hide regressions.

    Exit codes: 0 clean, 1 a failed test or a high finding, 2 bad input, 3 incomplete.
    """
    context.obj = config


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
    print(f"farm: {visible(message, keep_lines=True)}", file=sys.stderr)
    return status
