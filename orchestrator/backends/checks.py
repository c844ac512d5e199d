"""The lines of `farm doctor`, and the checks that several backends make."""

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.model.errors import Diagnosis, FarmError
from orchestrator.model.hosts import Gpu

_CUDA_13_DRIVER = 580


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    fix: str = ""


def failed(name: str, cause: str | FarmError, general_fix: str) -> Check:
    """`general_fix` is for a cause that brings none of its own."""
    message = cause.args[0] if isinstance(cause, FarmError) else cause
    if isinstance(message, Diagnosis):
        return Check(name, False, message.problem, message.fix)
    return Check(name, False, str(message), general_fix)


def driver_check(name: str, driver: str, gpus: Iterable[Gpu]) -> Check:
    if int(driver.partition(".")[0]) < _CUDA_13_DRIVER:
        fix = f"install driver {_CUDA_13_DRIVER} or later, or use --cu 12"
        return Check(name, False, f"{driver} can't run CUDA 13", fix)
    return Check(name, True, f"{driver}, with {listed(gpus)}")


def listed(gpus: Iterable[Gpu]) -> str:
    return ", ".join(gpu.name + " (exclusive mode: one worker)" * gpu.exclusive for gpu in gpus)
