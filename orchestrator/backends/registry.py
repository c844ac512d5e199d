"""The backends that `--backend` can name, and what the rest of the farm may know of each.

A new backend is a line here and a folder of its name, whose `backend.py` has a function `hosts(config)`.
"""

from dataclasses import dataclass

from orchestrator.config.choices import AUTO, Choices, Matrix
from orchestrator.config.files import suggest
from orchestrator.config.settings import Config
from orchestrator.model.errors import BadInput


@dataclass(frozen=True)
class BackendTraits:
    is_cluster: bool = False
    """Its own scheduler places jobs, and they go on without the process that started them.

    farm.toml has a table of its name, with `registry` and `platform`.
    """
    uses_host_tables: bool = False
    """Its hosts are the `[[host]]` tables of farm.toml."""
    takes_interpreter: bool = False
    """It can run `--python`."""
    has_shell: bool = False
    extra: str | None = None
    """The extra of cuda-farm that installs its client, and the name of the client's module."""
    poll_seconds: float = 0.5
    """Between two calls of `poll` on one host, unless it says that an attempt has ended."""
    patience_seconds: float = 60
    """How long a host may go without answering before its jobs stop waiting for it."""
    journal_limit: int = 256 * 2**20
    """The size up to which a job fills its journal with kernel caches."""


BACKENDS = {
    "docker": BackendTraits(uses_host_tables=True, has_shell=True),
    "native": BackendTraits(takes_interpreter=True, has_shell=True),
    # Journals are read this often. Slurm itself is asked only as often as its table says.
    "slurm": BackendTraits(is_cluster=True, takes_interpreter=True, poll_seconds=1, patience_seconds=1800),
    # A kubelet rotates a log at 10 MiB, and what hadn't been read by then is lost.
    "kubernetes": BackendTraits(
        is_cluster=True, extra="kubernetes", poll_seconds=2, patience_seconds=1800, journal_limit=7 * 2**20
    ),
}
"""In order of preference."""
IMAGE_BUILDER = "docker"
"""Its hosts build and keep the images, also for clusters."""


def clusters() -> list[str]:
    return [name for name, traits in BACKENDS.items() if traits.is_cluster]


def automatic(*, host_tables: bool = False, interpreter: bool = False) -> list[str]:
    """What `auto` stands for. A cluster must be asked for by name."""
    direct = {name: traits for name, traits in BACKENDS.items() if not traits.is_cluster}
    if interpreter:
        return [name for name, traits in direct.items() if traits.takes_interpreter]
    return [name for name, traits in direct.items() if traits.uses_host_tables or not host_tables]


def known_backend(name: str) -> str:
    """Raises `ValueError`, as a validator does."""
    if name not in (known := (AUTO, *BACKENDS)):
        raise ValueError(f"unknown backend {name!r}; {suggest(name, known)}")
    return name


def check_interpreter(choices: Matrix) -> None:
    """Raises `ValueError`, as a validator does."""
    has_interpreter = isinstance(choices, Choices) and choices.python is not None
    if has_interpreter and choices.backend != AUTO and not BACKENDS[choices.backend].takes_interpreter:
        raise ValueError("--backend doesn't go with --python, which installs nothing; drop one of them")


def check_backend(choices: Matrix, table: str | None = None) -> None:
    """`table` names the file and the table that hold the choices. Without it they are options."""
    try:
        known_backend(choices.backend)
    except ValueError as error:
        raise BadInput(f"{table}.backend: {error}" if table else f"--backend: {error}") from error
    try:
        check_interpreter(choices)
    except ValueError as error:
        raise BadInput(f"{table}: {error}" if table else str(error)) from error


def check_settings(config: Config, origin: str) -> None:
    """Settings are read below the backends, which is why their backends are checked here."""
    check_backend(config.settings.defaults, f"{origin}: defaults")
    for number, sweep in enumerate(config.settings.sweep, 1):
        table = f"{origin}: sweep[{number}]"
        check_backend(sweep, table)
        for row_number, row in enumerate(sweep.rows(), 1):
            check_backend(row, f"{table}.row[{row_number}]")
