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
from orchestrator.audit.claims.logic import Condition, Reading, Sort, Term, Wording
from orchestrator.model.facts import Facts

DISTRIBUTIONS = {
    # An import name or a nickname, and the distribution that provides it.
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cv2": "opencv-python",
    "dateutil": "python-dateutil",
    "opengl": "pyopengl",
    "pil": "pillow",
    "pkg-resources": "setuptools",
    "pynvml": "nvidia-ml-py",
    "pytorch": "torch",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "warp": "warp-lang",
    "xdist": "pytest-xdist",
    "yaml": "pyyaml",
}
WELL_KNOWN = tuple(
    # In "requires X", any other word is more likely to be English than a package.
    name
    for group in (
        "cuda-bindings cuda-core cuda-pathfinder cuda-python numba numba-cuda llvmlite pynvml pynvjitlink pycuda",
        "cupy torch pytorch torchvision torchaudio jax jaxlib flax tensorflow keras triton flash-attn onnx onnxruntime",
        "cudf cuml cugraph rmm dask dask-cuda dask-cudf pylibcudf pylibcugraph kvikio xgboost mpi4py tensorrt",
        "numpy scipy pandas polars pyarrow sklearn scikit-learn scikit-image matplotlib networkx sympy h5py zarr",
        "ml-dtypes cython cffi psutil pyglet pillow pyyaml cloudpickle setuptools ipython jinja2 xarray optuna",
    )
    for name in group.split()
)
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
    return [Reading(False, f"{name} is not among the installed packages")]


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


def _read(match: re.Match[str], *, certain: bool = True) -> Term:
    if match["number"]:
        return package_version(match["name"], written_operator(match), written_version(match), certain=certain)
    return Term(Sort.THING, package(match["name"], certain=certain))


_KNOWN = "|".join(name.replace("-", "[-_.]") for name in sorted(WELL_KNOWN, key=len, reverse=True))
_GRAMMAR = r"(?!(?:is|are|was|not|be|to|for|and|or|the|an?|no|named|missing|required|requires?|needs?|needed)\b)"
_ANY = rf"{_GRAMMAR}(?P<name>[a-z]\w*(?:[.-]\w+)*)"
_VERSION = rf"(?:(?= ){BETWEEN}{NUMBER}{AFTER})?"
_INSTALLED = r"(?= (?:is |was |to be |must be )?(?:not )?installed)"

WORDINGS = (
    Wording(rf"{BEFORE}(?P<name>{_KNOWN})(?: (?:python )?(?:package|module|library))?{_VERSION}", _read),
    Wording(rf"(?:python )?(?:package|module(?: named)?) {_ANY}{_VERSION}", _read),
    Wording(rf"(?:(?<=not import )|(?<= to import )){_ANY}{_VERSION}", _read),
    Wording(rf"{_ANY} (?:python )?(?:package|module){_VERSION}", partial(_read, certain=False)),
    Wording(rf"{_ANY}{_VERSION}{_INSTALLED}", partial(_read, certain=False)),
    Wording(rf"{_ANY}(?= (?:>=|<=|>|<) \d+\.\d){_VERSION}", partial(_read, certain=False)),
)
