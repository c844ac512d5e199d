"""Holds a job's facts against what its environment promised."""

import re
from collections.abc import Iterator

from orchestrator.environments.toolkit.recipes import minor_of
from orchestrator.model.environment import SIMULATOR, Mode
from orchestrator.model.facts import Facts, LibraryFacts
from orchestrator.model.job import JobSpec

TOOLKIT_LIBRARIES = ("cudart", "nvrtc", "nvJitLink", "nvvm", "nvfatbin")
SYSTEM_TOOLKIT = "/usr/local/cuda"

_WITHOUT_NVFATBIN = ("12.0", "12.1", "12.2", "12.3")
_ROUTES = {
    Mode.WHEEL: ("site-packages",),
    Mode.CONDA: ("conda",),
    Mode.SYSTEM: ("system-search", "system-ctk-root"),
    Mode.CUSTOM: ("CUDA_PATH", "CUDA_HOME"),
}
_TOOLKIT_WHEEL = re.compile(r"nvidia-(cuda-(nvrtc|runtime|nvcc)|nvjitlink|nvvm|nvfatbin)(-cu\d+)?")


def broken_promises(spec: JobSpec, facts: Facts) -> list[str]:
    """Why the facts don't prove the job's device and mode, a sentence each."""
    problems = list(_of_device(spec, facts))
    mode, cuda = spec.environment.mode, spec.environment.cuda
    if mode and mode is not Mode.NONE and not spec.interpreter:
        problems += _of_routes(spec, mode, facts)
        problems += _of_version(cuda, facts.get("libraries", {}).get("nvrtc"))
    return problems


def _of_device(spec: JobSpec, facts: Facts) -> Iterator[str]:
    seen = len(facts.get("gpus") or ())
    if spec.gpus and facts.get("simulator"):
        yield "the job was promised a GPU but ran on the simulator; unset NUMBA_ENABLE_CUDASIM or use --no-gpu"
    elif seen < spec.gpus:
        yield f"the job was promised {spec.gpus} GPU{'s' * (spec.gpus > 1)} but the probe saw {seen or 'none'}"
    if spec.environment.device == SIMULATOR and facts.get("simulator") is False:
        yield "the job was to run on the simulator but NUMBA_ENABLE_CUDASIM isn't set; set it under [no_gpu.env]"


def _of_routes(spec: JobSpec, mode: Mode, facts: Facts) -> Iterator[str]:
    libraries = facts.get("libraries", {})
    if not libraries.get("nvrtc") and not spec.without_packages:
        yield f"the probe found no NVRTC, so nothing proves {mode} mode"
    found = {name: library for name in TOOLKIT_LIBRARIES if (library := libraries.get(name))}
    # Where the toolkit has none, pathfinder goes on to the machine's own, which says nothing of the mode.
    if minor_of(spec.environment.cuda or "") in _WITHOUT_NVFATBIN:
        found.pop("nvfatbin", None)
    strays = [f"{name} via {it.get('found_via')}" for name, it in found.items() if not _came_by(mode, it, found)]
    wheels = sorted(filter(_TOOLKIT_WHEEL.fullmatch, facts.get("packages", {}))) if mode != Mode.WHEEL else []
    if wheels:
        yield (
            f"toolkit wheels ({', '.join(wheels)}) are installed in a {mode} job and win over its toolkit;"
            " drop the package or extra that pulls them in"
        )
    elif strays:
        yield f"the probe found {', '.join(strays)}, but {mode} mode finds the toolkit via {_ROUTES[mode][0]}"


def _came_by(mode: Mode, library: LibraryFacts, found: dict[str, LibraryFacts]) -> bool:
    route = library.get("found_via")
    # A suite may point CUDA_HOME at the system's toolkit. That is still the system's toolkit.
    if mode == Mode.SYSTEM and route in _ROUTES[Mode.CUSTOM]:
        return _is_in_usual_place(library) or _is_site_toolkit(found.get("nvrtc", {}))
    return route in _ROUTES[mode]


def _is_in_usual_place(library: LibraryFacts) -> bool:
    return (library.get("path") or "").startswith(SYSTEM_TOOLKIT)


def _is_site_toolkit(nvrtc: LibraryFacts) -> bool:
    """A cluster's module tells the loader of a toolkit elsewhere, and leaves its NVVM to CUDA_HOME."""
    return nvrtc.get("found_via") in _ROUTES[Mode.SYSTEM] and not _is_in_usual_place(nvrtc)


def _of_version(cuda: str | None, nvrtc: LibraryFacts | None) -> Iterator[str]:
    version = nvrtc and nvrtc.get("version")
    if cuda and version and not f"{version}.".startswith(f"{minor_of(cuda)}."):
        yield f"the job asked for CUDA {cuda} but the probe found NVRTC {version}"
