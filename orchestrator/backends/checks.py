"""The lines of `farm doctor`, and the checks that several backends make."""

from collections.abc import Iterable
from dataclasses import dataclass

from orchestrator.model.hosts import Gpu

_CUDA_13_DRIVER = 580


@dataclass(frozen=True)
class Check:
    name: str
    ok: bool
    detail: str
    fix: str = ""


def failed(name: str, sentence: str, general_fix: str) -> Check:
    """The farm's messages end in their fix, after a semicolon."""
    problem, _, fix = sentence.rpartition("; ")
    return Check(name, False, problem, fix) if problem else Check(name, False, sentence, general_fix)


def driver_check(name: str, driver: str, gpus: Iterable[Gpu]) -> Check:
    if int(driver.partition(".")[0]) < _CUDA_13_DRIVER:
        fix = f"install driver {_CUDA_13_DRIVER} or later, or use --cu 12"
        return Check(name, False, f"{driver} can't run CUDA 13", fix)
    return Check(name, True, f"{driver}, with {listed(gpus)}")


def listed(gpus: Iterable[Gpu]) -> str:
    return ", ".join(gpu.name + " (exclusive mode: one worker)" * gpu.exclusive for gpu in gpus)
