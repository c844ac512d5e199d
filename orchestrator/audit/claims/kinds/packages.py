"""Claims about a Python package's presence and version."""

import re
import sys
from functools import partial

from orchestrator.audit.claims.bounds import (
    AFTER,
    BEFORE,
    BETWEEN,
    NUMBER,
    Bound,
    version_term,
    written_operator,
    written_version,
)
from orchestrator.audit.claims.kinds.gpu_count import A_GPU
from orchestrator.audit.claims.logic import Condition, Reading, Sort, Term, Wording, all_of
from orchestrator.audit.claims.vocabulary import TABLES
from orchestrator.model.facts import Facts

DISTRIBUTIONS: dict[str, str] = TABLES["distributions"]
WRITTEN_NAMES: dict[str, str] = TABLES["written_names"]
WELL_KNOWN: list[str] = TABLES["packages"]
ORDINARY_WORDS = frozenset(TABLES["ordinary_words"])
BUILD_SUFFIX = re.compile(r"-(?:cu\d+|cuda\d+x?|cpu|gpu|binary|headless|nightly)$")


def _normalised(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name.lower())


def distribution(name: str) -> str:
    """One name for a module and for every build of the distribution that provides it."""
    name = BUILD_SUFFIX.sub("", _normalised(name))
    return DISTRIBUTIONS.get(name, name)


def _observe(name: str, certain: bool, bound: Bound | None, facts: Facts) -> list[Reading]:
    """Without `certain`, the name may not be a Python package at all, so that its absence shows nothing."""
    packages = facts.get("packages")
    if packages is None:
        return []
    # `cupy` is provided by any build of it, `cupy-cuda12x` only by itself.
    wanted = {_normalised(name)} if BUILD_SUFFIX.search(_normalised(name)) else {distribution(name)}
    found = {key: version for key, version in packages.items() if wanted & {_normalised(key), distribution(key)}}
    if bound and found:
        return [bound.check(f"{key} is", version) for key, version in found.items()]
    if found:
        return [Reading(True, f"{key} {version} is installed") for key, version in found.items()]
    if not certain or (distribution(name) not in WELL_KNOWN and _may_be_provided(name, packages)):
        return []
    absent = Reading(False, f"{name} is not among the installed packages")
    # That confirms "requires X 2.0", but doesn't refute "X is older than 2.0".
    return [absent, Reading(None)] if bound else [absent]


def _may_be_provided(name: str, packages: dict[str, str]) -> bool:
    """Whether the module could come with Python, or with a distribution of a similar name."""
    top = name.partition(".")[0]
    if top in sys.stdlib_module_names:
        return True
    if distribution(top) in WELL_KNOWN:
        return distribution(top) in map(distribution, packages)
    return any(distribution(top) in _normalised(key) for key in packages)


def package(name: str, *, certain: bool = True) -> Condition:
    observe = partial(_observe, name, certain, None)
    top = distribution(name.partition(".")[0])
    return Condition(
        f"the package {top if top in WELL_KNOWN else distribution(name)}",
        f"{name} is installed",
        f"{name} is not installed",
        observe,
    )


def package_version(name: str, operator: str | None, version: tuple[int, ...], *, certain: bool = True) -> Term:
    return version_term(distribution(name), operator, version, partial(_observe, name, certain), simulated=False)


def with_packages_named(reason: str, facts: Facts) -> str:
    """Puts "package" before each word that names an installed one."""
    installed = set(map(distribution, facts.get("packages") or ())) - ORDINARY_WORDS

    def named(match: re.Match[str]) -> str:
        return f"package {match['name']}" if distribution(match["name"]) in installed else match[0]

    return re.sub(rf"(?<![\w./-])(?<!package )(?P<name>[\w-]{{3,}}){_KIND}(?![\w-]|\.\w)", named, reason)


def _read(match: re.Match[str], *, certain: bool = True, name: str | None = None) -> Term:
    name = name or match["name"]
    if match["number"]:
        return package_version(name, written_operator(match), written_version(match), certain=certain)
    return Term(Sort.THING, package(name, certain=certain))


def _observe_cuda_build(facts: Facts) -> list[Reading]:
    packages = facts.get("packages") or {}
    version = packages.get("torch") or ""
    if re.search(r"\+(?:cu|cpu|rocm|xpu)", version):
        return [Reading("+cu" in version, f"torch is {version}")]
    # PyPI's build for CUDA has no such tag, and brings these wheels.
    is_from_pypi = version and {"nvidia-cudnn", "nvidia-nccl"} <= set(map(distribution, packages))
    return [Reading(True, f"torch {version} is installed with NVIDIA's wheels")] if is_from_pypi else []


_CUDA_BUILD = Condition(
    "torch built for CUDA", "torch is built for CUDA", "torch is not built for CUDA", _observe_cuda_build
)
_KIND = r"(?: (?:python )?(?:package|module|library))?"
_KNOWN = "|".join(name.replace("-", "[-_.]") for name in sorted(WELL_KNOWN, key=len, reverse=True))
_GRAMMAR = r"(?!(?:is|are|was|not|be|to|for|and|or|the|an?|no|named|missing|required|requires?|needs?|needed)\b)"
_ANY = rf"{_GRAMMAR}(?P<name>[a-z]\w*(?:[.-]\w+)*)"
_VERSION = rf"(?:(?= |\d\.){BETWEEN}{NUMBER}{AFTER})?"
_INSTALLED = r"(?= (?:is |was |to be |must be )?(?:not )?installed)"

WORDINGS = (
    Wording(
        r"(?:py)?torch (?:(?:built |compiled )?with )?(?:cuda|gpu)(?: support| build)?"
        r"|cuda[ -](?:enabled|build of) (?:py)?torch",
        lambda _: Term(Sort.THING, all_of([package("torch"), _CUDA_BUILD, A_GPU])),
    ),
    Wording(rf"{BEFORE}(?P<name>{_KNOWN}){_KIND}{_VERSION}", _read),
    *(
        Wording(rf"{BEFORE}(?:{written}){_KIND}{_VERSION}", partial(_read, name=name))
        for name, written in WRITTEN_NAMES.items()
    ),
    Wording(rf"(?:python )?(?:package|module(?: named)?) {_ANY}{_VERSION}", _read),
    Wording(rf"(?:(?<=not import )|(?<= to import )){_ANY}{_VERSION}", _read),
    Wording(rf"{_ANY} (?:python )?(?:package|module){_VERSION}", partial(_read, certain=False)),
    Wording(rf"{_ANY}{_VERSION}{_INSTALLED}", partial(_read, certain=False)),
    Wording(rf"{_ANY}(?= (?:>=|<=|>|<) \d+\.\d){_VERSION}", partial(_read, certain=False)),
)
