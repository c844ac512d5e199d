"""Claims about CUDA: the driver, the toolkit, its libraries, and numba-cuda's simulator."""

import re
from functools import partial

from orchestrator.audit.claims.bounds import (
    AFTER,
    BEFORE,
    BETWEEN,
    NUMBER,
    Bound,
    cuda_version,
    version_term,
    written_operator,
    written_version,
)
from orchestrator.audit.claims.kinds.gpu_count import A_GPU
from orchestrator.audit.claims.logic import REAL_GPU, Condition, Reading, Sort, Term, Wording, all_of
from orchestrator.audit.claims.vocabulary import TABLES
from orchestrator.model.facts import Facts

FIRST_RELEASE = 100
VERSIONED_AS_THE_TOOLKIT = ("cudart", "nvrtc", "nvJitLink")
LIBRARIES: dict[str, str] = {name.lower(): name for name in TABLES["libraries"]}
PACKED_VERSION = 100
"""From here on, a number such as cuDNN's 8902 packs its parts in a way that differs by library and release."""


def supported_cuda(bound: Bound, facts: Facts) -> list[Reading]:
    return [bound.check("the driver supports CUDA", facts.get("driver_cuda"))]


def _release(bound: Bound, facts: Facts) -> list[Reading]:
    return [bound.check("the driver is", facts.get("driver"))]


def _presence(facts: Facts) -> list[Reading]:
    if facts.get("driver"):
        return [Reading(True, f"the driver is {facts['driver']}")]
    return [Reading(False, "no driver was found")] if "driver" in facts and facts.get("gpus") == [] else []


def _by_version(match: re.Match[str]) -> Term:
    version, operator = cuda_version(match), written_operator(match)
    if version[0] >= FIRST_RELEASE:
        return version_term("driver", operator, version, _release, simulated=True, open_ended=True)
    return version_term("CUDA driver", operator, version, supported_cuda, simulated=True, open_ended=len(version) > 1)


_PRESENT = Condition("a GPU", "there is a driver", "there is no driver", _presence, simulated=True)
_DRIVER = r"(?:(?:nvidia|cuda|gpu|display) ){0,2}drivers?"

DRIVER_WORDINGS = (
    Wording(
        rf"{BEFORE}{_DRIVER}(?: api| (?:for|supporting|with|that supports) cuda)?{BETWEEN}r?{NUMBER}{AFTER}",
        _by_version,
    ),
    Wording(rf"{BEFORE}(?:cuda{BETWEEN}|r)?{NUMBER}{AFTER} {_DRIVER}\+?", _by_version),
    Wording(r"(?:nvidia|cuda|gpu) drivers?", lambda _: Term(Sort.THING, _PRESENT)),
)


def _toolkit(bound: Bound, facts: Facts) -> list[Reading]:
    libraries = facts.get("libraries") or {}
    versions = {name: (libraries.get(name) or {}).get("version") for name in VERSIONED_AS_THE_TOOLKIT}
    versions["cuda-toolkit"] = (facts.get("packages") or {}).get("cuda-toolkit")
    return [bound.check(f"{name} is", version) for name, version in versions.items() if version] or [Reading(None)]


def _bindings(bound: Bound, facts: Facts) -> list[Reading]:
    version = (facts.get("packages") or {}).get("cuda-bindings")
    return [bound.check("cuda-bindings is", version)] if version else []


def _any_cuda(bound: Bound, facts: Facts) -> list[Reading]:
    return [*supported_cuda(bound, facts), *_toolkit(bound, facts), *_bindings(bound, facts)]


def _read_toolkit(match: re.Match[str]) -> Term:
    version, text = cuda_version(match), match[0].lower()
    if "bindings" in text:
        subject, source = "cuda-bindings", _bindings
    elif re.search("toolkit|ctk|runtime", text):
        subject, source = "CUDA toolkit", _toolkit
    else:
        subject, source = "CUDA", _any_cuda
    # "Requires CUDA 12" is as often said of a test for that major alone.
    return version_term(subject, written_operator(match), version, source, simulated=True, open_ended=len(version) > 1)


def _read_both(match: re.Match[str]) -> Term:
    return version_term("CUDA", written_operator(match), cuda_version(match), _any_cuda, simulated=True)


def _from_conda(facts: Facts) -> list[Reading]:
    routes = {name: (library or {}).get("found_via") for name, library in (facts.get("libraries") or {}).items()}
    return [Reading(route == "conda", f"{name} was found via {route}") for name, route in routes.items() if route]


def _whole_toolkit(facts: Facts) -> list[Reading]:
    """Tests look for a toolkit in either of two ways, so both must succeed."""
    home = (facts.get("env") or {}).get("CUDA_HOME")
    is_there = home and (facts.get("binaries") or {}).get("nvcc")
    return [Reading(True, f"nvcc is on the PATH and CUDA_HOME is {home!r}")] if is_there else []


_TOOLKIT = Condition("a CUDA toolkit", "there is a CUDA toolkit", "there is no CUDA toolkit", _whole_toolkit, True)
_CONDA = Condition("a toolkit from conda", "the toolkit is conda's", "the toolkit isn't conda's", _from_conda, True)
_SUBJECT = r"(?:cuda[ _-]?(?:toolkit|runtime)|cuda|ctk|toolkit)"

TOOLKIT_WORDINGS = (
    Wording(rf"{BEFORE}{_SUBJECT}{BETWEEN}{NUMBER}{AFTER}(?: (?:toolkit|runtime|bindings))?", _read_toolkit),
    Wording(rf"cuda{BETWEEN}{NUMBER}{AFTER} (?:toolkit and driver|driver and toolkit)", _read_both),
    Wording(r"conda(?:[ -]installed)? (?:cuda ?)?toolkit", lambda _: Term(Sort.THING, _CONDA)),
    Wording(r"cuda[ -]?toolkit", lambda _: Term(Sort.THING, _TOOLKIT)),
)


def _observe_wheel(name: str, bound: Bound | None, facts: Facts) -> list[Reading]:
    """Without its wheel, a library may still be on the system."""
    packages = facts.get("packages") or {}
    wheels = [key for key in packages if re.sub(r"-cu\d+$", "", key) == TABLES["library_wheels"].get(name)]
    if bound:
        return [bound.check(f"{key} is", packages[key]) for key in wheels if bound.version[0] < PACKED_VERSION]
    return [Reading(True, f"{key} {packages[key]} is installed") for key in wheels]


def _observe_library(name: str, bound: Bound | None, facts: Facts) -> list[Reading]:
    libraries = {key.lower(): library for key, library in (facts.get("libraries") or {}).items()}
    if name.lower() not in libraries:
        return _observe_wheel(name, bound, facts)
    library = libraries[name.lower()]
    if library is None:
        return [Reading(False, f"{name} was not found")]
    if bound:
        return [bound.check(f"{name} is", library.get("version"))] if bound.version[0] < PACKED_VERSION else []
    route = f"via {library['found_via']}" if library.get("found_via") else None
    return [Reading(True, " ".join(filter(None, [name, library.get("version"), "was found", route])))]


def _library(name: str) -> Condition:
    return Condition(name, f"{name} is present", f"{name} is missing", partial(_observe_library, name, None), True)


def _read_library(match: re.Match[str]) -> Term:
    name = LIBRARIES[match["name"].lower()]
    if not match["number"]:
        return Term(Sort.THING, _library(name))
    version, source = written_version(match), partial(_observe_library, name)
    return version_term(name, written_operator(match), version, source, simulated=True, open_ended=len(version) > 1)


_NAME = rf"(?:lib)?(?P<name>{'|'.join(LIBRARIES)})(?:\.so|\.dll)?(?: (?:shared |dynamic )?lib(?:rary)?| backend)?"

LIBRARY_WORDINGS = (
    Wording(rf"{BEFORE}{_NAME}(?:{BETWEEN}{NUMBER}{AFTER})?", _read_library),
    Wording(r"cuda runtime", lambda _: Term(Sort.THING, all_of([_library("cudart"), A_GPU]))),
)


def _observe_simulator(facts: Facts) -> list[Reading]:
    simulator = facts.get("simulator")
    if simulator is None:
        return []
    return [Reading(bool(simulator), "the job ran on the simulator" if simulator else "the job used no simulator")]


SIMULATOR = Condition(
    "the simulator", "this is the simulator", "this is not the simulator", _observe_simulator, avoided=REAL_GPU
)

SIMULATOR_WORDINGS = (
    Wording(r"(?:cuda )?(?:simulator|cudasim|sim)(?: mode)?", lambda _: Term(Sort.PLATFORM, SIMULATOR)),
)
