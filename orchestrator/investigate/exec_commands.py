"""The ways into a running attempt: for each backend that has one, the command that runs its payload again."""

import shutil
import sys
from collections.abc import Callable

from orchestrator.backends.protocol import Attempt
from orchestrator.config.settings import Config
from orchestrator.model.errors import BadInput
from orchestrator.payload.staging import ENTRY

Door = Callable[[Config, str, Attempt], list[str]]
"""Takes the name of the attempt's host."""


def _native(config: Config, host: str, attempt: Attempt) -> list[str]:
    # Any Python will do: it only takes on the job's variables and becomes the shell.
    return [sys.executable, str(attempt.folder / ENTRY)]


def _docker(config: Config, host: str, attempt: Attempt) -> list[str]:
    """Docker's own client, because it handles the terminal."""
    engine = [word for table in config.settings.host if table.name == host and table.url for word in ("-H", table.url)]
    terminal = ["--tty"] if sys.stdin.isatty() and sys.stdout.isatty() else []
    return ["docker", *engine, "exec", "--interactive", *terminal, attempt.name, "python", ENTRY]


_DOORS: dict[str, Door] = {"native": _native, "docker": _docker}


def door_of(backend: str) -> Door:
    if backend not in _DOORS:
        raise BadInput(
            f"the job ran on {backend}, and a shell needs {' or '.join(_DOORS)}; repeat it with such a --backend"
        )
    if backend == "docker" and not shutil.which("docker"):
        raise BadInput("a shell in a container needs the docker command; install Docker's client")
    if backend == "native" and sys.platform == "win32":
        raise BadInput("a native job has no shell on Windows; repeat it with --backend docker")
    return _DOORS[backend]
