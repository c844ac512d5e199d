"""Options that several commands share, and the way from them to the service."""

import functools
import getpass
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from orchestrator.backends.registry import check_backend
from orchestrator.config.choices import Choices
from orchestrator.config.files import validate_options
from orchestrator.config.settings import Config
from orchestrator.service.farm import Farm, open_farm, read_config
from orchestrator.service.runs.planning import Request

Json = Annotated[bool, typer.Option("--json", help="Print one JSON document.")]
RunName = Annotated[str | None, typer.Argument(metavar="[RUN]", help="An id or a label. Default: the newest run.")]
Label = Annotated[str | None, typer.Option(metavar="LABEL", help="A unique name for the run; not a number.")]
OnlySuite = Annotated[str | None, typer.Option("--suite", metavar="NAME", help="Only this suite.")]
OnlyEnvironment = Annotated[str | None, typer.Option("--env", metavar="NAME", help="Only this environment.")]
Format = Annotated[
    str | None,
    typer.Option("--format", metavar="FORMAT", parser=str.lower, help="For CI: markdown, github, sarif, junit or csv."),
]
ExplainSeconds = Annotated[
    int | None,
    typer.Option(metavar="N", min=0, max=10**6, help="Time for explaining new skips; 0 for none. Default: 180."),
]


def config_of(context: typer.Context) -> Config:
    return read_config(context.obj)


def farm_of(context: typer.Context) -> Farm:
    return open_farm(config_of(context))


def user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):
        return "an unnamed user"


def _many(flag: str, metavar: str, help: str) -> Any:
    return Annotated[list[str] | None, typer.Option(flag, metavar=metavar, help=help)]


def _one(flag: str, metavar: str, help: str) -> Any:
    return Annotated[str | None, typer.Option(flag, metavar=metavar, help=help)]


def _switch(flag: str, help: str) -> Any:
    return Annotated[bool | None, typer.Option(flag, help=help)]


CHOICES = {
    "mode": _many("--mode", "M,...", "wheel, conda, system, custom or all; none for no toolkit. Default: wheel."),
    "cu": _many("--cu", "N,...", "12, 13, a release such as 13.0 or 12.9.1, or all. Default: 13."),
    "suites": _many("--suite", "NAME|FILE", "A built-in suite or a suite file; repeatable. Default: all built in."),
    "no_gpu": _switch("--no-gpu", "Only what needs no GPU, and numba-cuda on its simulator."),
    "source": _many("--source", "SUITE=PATH", "Take that suite's tests from a local checkout."),
    "with_": _many("--with", "REQUIREMENT", "Also install a pin, a wheel, a folder of wheels or a source folder."),
    "without": _many("--without", "PACKAGE", "Remove an optional dependency."),
    "python": _one("--python", "PATH", "Use this interpreter as it is, and install nothing. Needs --env."),
    "env": _one("--env", "NAME", "The name of the --python environment."),
    "python_version": _many("--python-version", "3.N,...", "3.14t is free-threaded. Default: 3.12."),
    "platform": _many("--platform", "P,...", "linux-64, linux-aarch64, win-64 or all. Default: the first host's."),
    "gpu": _many("--gpu", "MODEL,...", "Parts of GPU names, such as H100,L4. Default: the first that fits."),
    "gpus": _many("--gpus", "N,...", "How many GPUs a job gets, if it needs any. Default: as its suite says."),
    "shards": Annotated[
        int | None,
        typer.Option("--shards", metavar="N", help="Split each job over N GPUs or hosts. Default: as its suite says."),
    ],
    "driver": _many(
        "--driver", "D,...", "A branch such as 580, a version, latest, earliest or all. Default: the first that fits."
    ),
    "variable": _many("--variable", "NAME=VALUE", "Set it in the jobs, as an environment of its own."),
    "pin": _many("--pin", "REQUIREMENT", "Install that version, as an environment of its own."),
    "variant": _many("--variant", "NAME,...", "Variants from the suite files; `plain` is the suite as it is."),
    "backend": _one("--backend", "B", "docker, native, slurm or kubernetes. Default: docker if usable, else native."),
    "host": _many("--host", "NAME,...", "Only these hosts."),
    "host_label": _many("--host-label", "L,...", "Only hosts with all these labels, as an environment of its own."),
    "refresh": _switch("--refresh", "Resolve packages afresh."),
    "cold": _switch("--cold", "Start with empty kernel caches."),
    "branch": _one("--branch", "NAME", "Whose history the run joins. Default: main, or local for an experiment."),
}


def with_choices(command: Callable[..., None]) -> Callable[..., None]:
    """Gives a command all the choices of `farm run` in place of its `request` parameter."""

    @functools.wraps(command)
    def wrapper(context: typer.Context, **options: Any) -> None:
        choices = {name: options.pop(name) for name in CHOICES} | {"args": context.args or None}
        command(context, _request({name: value for name, value in choices.items() if value is not None}), **options)

    context, _, *own = inspect.signature(command).parameters.values()
    keyword = inspect.Parameter.KEYWORD_ONLY
    shared = [inspect.Parameter(name, keyword, default=None, annotation=kind) for name, kind in CHOICES.items()]
    parameters = [context, *shared, *(parameter.replace(kind=keyword) for parameter in own)]
    wrapper.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return wrapper


def _request(given: dict[str, Any]) -> Request:
    choices = validate_options(given, Choices)
    check_backend(choices)
    return Request(choices, Path.cwd())
