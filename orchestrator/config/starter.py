"""Writes the files of `farm init`: a farm.toml, and a suite that fits what the project's own files say."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from configparser import ConfigParser, Error
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from orchestrator.config.files import read_toml
from orchestrator.model.environment import CUDA_MAJORS, DEFAULT_PYTHON
from orchestrator.model.errors import BadInput

SUITE_FILE = "suite.toml"

_SETTINGS = Path(__file__).with_name("starters") / "farm.toml"
_FOR_TESTS = ("test", "tests", "testing")
_FOR_DEVELOPERS = ("dev", "develop", "development")
_REQUIREMENT_FILES = ("requirements-{}.txt", "requirements_{}.txt", "{}-requirements.txt", "{}_requirements.txt")
_REQUIREMENT_FILES_BELOW = ("requirements/{}.txt", "{}/requirements.txt")
_PYTHONS = (DEFAULT_PYTHON, "3.13", "3.14", "3.11", "3.10")
_NEEDS_GPU = re.compile(
    r"cuda-(core|bindings|python|cccl|tile)|numba-cuda|cupy(-cuda.*)?|pycuda|nvmath-python|(?!nvidia-).*-cu1\d"
)
_NEEDS_TOOLKIT = re.compile(r"cuda-.*|nvidia-(?!ml-py).*")
_MAJOR = re.compile(r"-cu(?:da)?(1\d)|\[cu(1\d)\]|^cuda[-_.](?:bindings|python|toolkit)\S* *[=~]= *(1\d)")


@dataclass
class Project:
    name: str
    installable: bool = False
    extras: list[str] = field(default_factory=list)
    groups: list[str] = field(default_factory=list)
    files: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    testpaths: list[str] = field(default_factory=list)
    """From pytest's settings, which pytest goes on reading."""
    args: list[str] = field(default_factory=list)
    pythonpath: list[str] = field(default_factory=list)
    version_file: str | None = None
    """Written by its build, so a checkout lacks it."""
    cuda_extras: dict[str, str] = field(default_factory=dict)
    """By CUDA major."""
    gpu: str | None = None
    """What shows that it needs one."""
    toolkit: str | None = None
    """Likewise."""
    options: list[str] = field(default_factory=list)
    """What `farm run` needs where its defaults don't fit."""


def write_starters(folder: Path, project: Project) -> dict[Path, bool]:
    """Says of each file whether it was written. One that exists is kept."""
    texts = {folder / "farm.toml": _SETTINGS.read_text(encoding="utf-8"), folder / SUITE_FILE: suite_text(project)}
    written = {path: not (path.exists() or path.is_symlink()) for path in texts}
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for path in filter(written.get, texts):
            path.write_text(texts[path], encoding="utf-8")
    except OSError as error:
        raise BadInput(f"{folder}: {error.strerror}; choose a folder that you can write to") from error
    return written


def read_project(folder: Path) -> Project:
    """Runs none of its code."""
    file = folder / "pyproject.toml"
    try:
        return _read(folder, read_toml(file) if file.is_file() else {})
    except (AttributeError, KeyError, TypeError, ValueError) as error:
        raise BadInput(f"{file}: a value isn't of the kind that its key takes ({error}); correct it") from error


def _read(folder: Path, pyproject: Mapping[str, Any]) -> Project:
    table, tools = pyproject.get("project", {}), pyproject.get("tool", {})
    setup, script = _ini(folder / "setup.cfg"), _text(folder / "setup.py")
    poetry = tools.get("poetry", {})
    in_script = re.search(r"""\bsetup\(.*?\bname *= *["']([\w.-]+)["']""", script, re.DOTALL)
    name = (
        table.get("name") or poetry.get("name") or setup.get("metadata", {}).get("name") or (in_script and in_script[1])
    )
    project = Project(re.sub(r"[^A-Za-z0-9_.-]+", "_", name or folder.resolve().name).lstrip(".-")[:100] or "project")
    is_package = bool(table or poetry or script or "build-system" in pyproject)
    project.installable = is_package and poetry.get("package-mode", True) and tools.get("uv", {}).get("package", True)

    extras = _extras_in(script) | {name: _lines(it) for name, it in setup.get("options.extras_require", {}).items()}
    extras |= table.get("optional-dependencies", {})
    extras |= {name: [] for name in tools.get("setuptools", {}).get("dynamic", {}).get("optional-dependencies", ())}
    needs = [*table.get("dependencies", ()), *pyproject.get("build-system", {}).get("requires", ())]
    needs += [*poetry.get("dependencies", ()), *_lines(setup.get("options", {}).get("install_requires", ""))]
    needs += _strings_after("install_requires", script)
    needs += _choose_dependencies(project, folder, pyproject, extras)
    _choose_tests(project, folder, tools, setup)
    _choose_cuda(project, folder, [*needs, project.name], extras)
    project.version_file = _version_file(tools) if project.installable else None
    allowed = SpecifierSet(table.get("requires-python", ""))
    python = next((it for it in _PYTHONS if f"{it}.99" in allowed or it in allowed), DEFAULT_PYTHON)
    project.options += ["--python-version", python] if python != DEFAULT_PYTHON else []
    return project


def _version_file(tools: Mapping[str, Any]) -> str | None:
    scm, hooks = tools.get("setuptools_scm", {}), tools.get("hatch", {}).get("build", {}).get("hooks", {})
    file = scm.get("version_file") or scm.get("write_to") or hooks.get("vcs", {}).get("version-file")
    return file if file and re.fullmatch(r"\w[\w/-]*\.py", file) else None


def _choose_dependencies(
    project: Project, folder: Path, pyproject: Mapping[str, Any], extras: Mapping[str, list[str]]
) -> list[str]:
    """Gives the requirements that it chose, as far as they can be read."""
    groups, tools = pyproject.get("dependency-groups", {}), pyproject.get("tool", {})
    poetry = tools.get("poetry", {})
    others = {name: list(it.get("dependencies", ())) for name, it in poetry.get("group", {}).items()}
    others.setdefault("dev", [*poetry.get("dev-dependencies", ()), *tools.get("uv", {}).get("dev-dependencies", ())])
    for names in (_FOR_TESTS, _FOR_DEVELOPERS):
        project.extras = [name for name in extras if name.lower() in names]
        project.groups = [name for name in groups if name.lower() in names]
        project.packages = [entry for name in names for entry in others.get(name, ())]
        files = (it.format(name) for name in names for it in (*_REQUIREMENT_FILES, *_REQUIREMENT_FILES_BELOW))
        project.files = [file for file in files if (folder / file).is_file()]
        if project.extras or project.groups or project.packages or project.files:
            break
    else:
        # A line with a colon or a brace holds one of tox's conditions or substitutions.
        deps = _lines(_ini(folder / "tox.ini").get("testenv", {}).get("deps", ""))
        project.packages = [line for line in deps if re.fullmatch(r"\w[^:{]*", line)]
    if not project.installable:
        project.packages += pyproject.get("project", {}).get("dependencies", ())
        project.groups, project.extras = list(dict.fromkeys(project.groups + project.extras)), []
        project.files += ["requirements.txt"] if (folder / "requirements.txt").is_file() else []
    return [
        *project.packages,
        *(entry for name in project.extras for entry in extras[name]),
        *(entry for name in project.groups for entry in _in_group(name, {**extras, **groups}, ())),
        *(line for file in (*project.files, "requirements.txt") for line in _lines(_text(folder / file))),
    ]


def _in_group(name: str, groups: Mapping[str, Any], trail: tuple[str, ...]) -> Iterator[str]:
    name = canonicalize_name(name)
    entries = (it for key in groups if canonicalize_name(key) == name and name not in trail for it in groups[key])
    for entry in entries:
        yield from [entry] if isinstance(entry, str) else _in_group(entry["include-group"], groups, (*trail, name))


def _choose_tests(project: Project, folder: Path, tools: Mapping[str, Any], setup: Mapping[str, Any]) -> None:
    in_pyproject = tools.get("pytest", {})
    # In pytest's order: it reads only the first that it finds.
    settings = [
        *(read_toml(folder / it).get("pytest") for it in ("pytest.toml", ".pytest.toml") if (folder / it).is_file()),
        *(_ini(folder / name).get("pytest") for name in ("pytest.ini", ".pytest.ini")),
        in_pyproject.get("ini_options", in_pyproject) or None,
        _ini(folder / "tox.ini").get("pytest"),
        setup.get("tool:pytest"),
    ]
    paths: str | list[str] = next((it.get("testpaths", []) for it in settings if it is not None), [])
    project.testpaths = paths.split() if isinstance(paths, str) else list(paths)
    if not project.testpaths:
        found = [path for depth in ("", "*/", "src/*/") for name in _FOR_TESTS for path in folder.glob(depth + name)]
        usual = [path.relative_to(folder).as_posix() for path in found if any(path.rglob("*test*.py"))]
        usual = [path for path in usual if not path.startswith((".", "build/"))]
        project.args = [path for path in usual if "/" not in path] or sorted(usual)
    if not project.installable:
        project.pythonpath = ["src" if (folder / "src").is_dir() else "."]


def _choose_cuda(project: Project, folder: Path, needs: list[str], extras: Iterable[str]) -> None:
    names = [canonicalize_name(found[0]) for entry in needs if (found := re.match(r"[\w.-]+", entry))]
    if project.installable:
        project.cuda_extras = {
            it[-2:]: it for it in extras if re.fullmatch(r"cu(da)?", it[:-2]) and it[-2:] in CUDA_MAJORS
        }
    kernels = (path for depth in ("", "[!.]*/", "[!.]*/*/") for path in folder.glob(f"{depth}*.cu"))
    signs = [*filter(_NEEDS_GPU.fullmatch, names), *(f"the extra {it}" for it in project.cuda_extras.values())]
    project.gpu = next(iter(signs), None) or next((path.relative_to(folder).as_posix() for path in kernels), None)
    project.toolkit = project.gpu or next(filter(_NEEDS_TOOLKIT.fullmatch, names), None)
    majors = {"".join(found) for entry in needs for found in _MAJOR.findall(entry)} or set(project.cuda_extras)
    if project.toolkit and majors == {CUDA_MAJORS[0]}:
        project.options += ["--cu", CUDA_MAJORS[0]]


def _extras_in(script: str) -> dict[str, list[str]]:
    """Those that a setup.py spells out."""
    table = re.search(r"extras_require *= *(\{.*?\}|dict\(.*?\))", script, re.DOTALL)
    keys = re.findall(r"""["']([\w.-]+)["'] *:|[(,]\s*(\w+) *=""", table[1]) if table else []
    return {"".join(key): [] for key in keys}


def _strings_after(keyword: str, script: str) -> list[str]:
    found = re.search(rf"{keyword} *= *\[(.*?)\]\s*[,)\n]", script, re.DOTALL)
    return re.findall(r"""["']([^"']+)["']""", found[1]) if found else []


def _text(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig", errors="replace") if file.is_file() else ""
    except OSError as error:
        raise BadInput(f"{file}: {error.strerror}") from error


def _lines(text: str) -> list[str]:
    return [entry for line in text.splitlines() if (entry := line.partition("#")[0].strip())]


def _ini(file: Path) -> dict[str, dict[str, str]]:
    parser = ConfigParser(interpolation=None, strict=False, allow_no_value=True)
    try:
        parser.read_string(_text(file), file.name)
    except Error as error:
        raise BadInput(f"{file}: {' '.join(error.message.split())}; correct it") from error
    return {name: {key: value or "" for key, value in parser[name].items()} for name in parser.sections()}


def suite_text(project: Project) -> str:
    extras = f"[{','.join(project.extras)}]" if project.extras else ""
    packages = [*([f"{{source}}{extras}"] if project.installable else []), *project.packages]
    lines = [
        f"# A pytest suite for the farm. Try it with: {' '.join(['farm run --suite', SUITE_FILE, *project.options])}",
        "",
        _key("name", project.name, "history is kept under it"),
        _key("gpus", int(bool(project.gpu)), "how many a job needs; it sees no others"),
        *([] if project.toolkit else [_key("mode", "none", "no CUDA toolkit; remove this line to get one")]),
        "",
        "[source]",
        _key("path", ".", "relative to this file; or git, ref and subdir"),
        "",
        "[install]",
        _key("packages", packages, "pytest and xdist are always installed"),
        *([_key("groups", project.groups, "of pyproject.toml")] if project.groups else []),
        *([_key("requirements", project.files)] if project.files else []),
        *(_copy_version_file(project.version_file) if project.version_file else []),
        "",
        "[pytest]",
        _key("args", project.args, "without a path, pytest follows its testpaths" if project.testpaths else ""),
        *([_key("pythonpath", project.pythonpath, "since the project isn't installed")] if project.pythonpath else []),
        _key("# workers", 4, "default: from cores and GPU memory; 0 runs without xdist"),
        _key("timeout", 600, "seconds for one test"),
    ]
    for major, extra in sorted(project.cuda_extras.items()):
        note = "if it holds toolkit wheels, only wheel mode can use it"
        lines += ["", f"[cuda.{major}]", _key("packages", [f"{{source}}[{extra}]"], note)]
    lines += ["", "[env]", '# SOME_VARIABLE = "1"']
    lines += ["", "# [[leave_out]]", '# path = "tests/fans"', '# why = "changes the GPU\'s settings"']
    return "\n".join(lines) + "\n"


def _copy_version_file(file: str) -> list[str]:
    installed = f'"$VIRTUAL_ENV$CONDA_PREFIX"/lib/python*/site-packages/{file.removeprefix("src/")}'
    return [
        "# The build writes this file, and pytest may import the package from the source.",
        f"setup = ['cp -n {installed} {file} || true']",
    ]


def _key(name: str, value: object, comment: str = "") -> str:
    line = f"{name} = {json.dumps(value, ensure_ascii=False)}"
    return f"{line:<30} # {comment}" if comment else line
