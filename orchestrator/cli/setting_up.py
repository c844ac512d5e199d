"""`farm init` and `doctor`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from orchestrator.cli.options import Json, config_of


def init(folder: Annotated[Path, typer.Argument(metavar="[FOLDER]", help="Default: here.")] = Path()) -> None:
    """Write a commented farm.toml and suite file."""
    from orchestrator.cli.terminal import say
    from orchestrator.config.starter_files import write_starters

    for path, written in write_starters(folder).items():
        say(f"Wrote {path}" if written else f"Kept {path}, which was already there")
    say(f"Describe your tests in {folder / 'suite.toml'}, then: farm run --suite {folder / 'suite.toml'}")


def doctor(context: typer.Context, as_json: Json = False) -> None:
    """Check Docker, the GPU runtime, driver, disk and indexes. Exits 3 if any needs a fix."""
    from orchestrator.cli.terminal import print_json, say, styled
    from orchestrator.model.errors import Unavailable
    from orchestrator.model.value import FORMAT_VERSION
    from orchestrator.service.doctor import examine

    checks = examine(config_of(context))
    if as_json:
        print_json({"format": FORMAT_VERSION, "checks": [asdict(check) for check in checks]})
    else:
        for check in checks:
            say(styled("ok  ", "green") if check.ok else styled("FIX ", "bold red"), f"{check.name}: {check.detail}")
            if not check.ok:
                say(f"    {check.fix}")
    raise typer.Exit(0 if all(check.ok for check in checks) else Unavailable.exit_code)
