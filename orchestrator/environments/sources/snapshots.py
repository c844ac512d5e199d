"""Copies what a run takes from the user's disk into the cache, so that later edits don't reach its jobs."""

import glob
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePath

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import InvalidWheelFilename, parse_wheel_filename

from orchestrator.config.files import path_from
from orchestrator.config.folders import SUITES, Home
from orchestrator.environments.cache import digest, file_digest
from orchestrator.environments.sources.git import ask, describe_checkout, release_of
from orchestrator.environments.sources.package_folders import PackageFolder, find_folder, is_package, package_folders
from orchestrator.environments.tools import redact
from orchestrator.model.errors import BadInput, Unavailable
from orchestrator.model.job import Source
from orchestrator.model.suite import SourceTable, Suite
from pytest_cuda_farm.source.definitions import CLUTTER, MARKS_OF_CLUTTER
from pytest_cuda_farm.source.git import is_dirty

Files = dict[str, Path]
"""Where each file is now, by its path in the copy. An empty folder counts as a file."""

MAX_FILES = 200_000
MAX_BYTES = 4 * 2**30

SUPPORT_FOLDER = ".farm-support"
SOURCE_PLACEHOLDER = "{source}"

_EXTRAS = re.compile(r"(.+)(\[[\w., -]*\])", re.ASCII)
_WITH_TAKES = "give a pin such as numpy==2.1, a wheel, a folder of wheels or a source folder"


def list_files(folder: Path, home: Home) -> Files:
    """Links are followed, so that the copy stands alone. Those that dangle or lead in a circle are dropped."""
    database = (Path(f"{home.database}{suffix}") for suffix in ("", "-wal", "-shm"))
    state = frozenset(path.resolve() for path in (home.root, home.cache, home.work, home.owners, *database))
    files: Files = {}
    size = 0
    try:
        for name, path in _walk(folder.resolve(), "", state):
            files[name] = path
            size += path.stat().st_size
            if len(files) > MAX_FILES or size > MAX_BYTES:
                limit = f"{MAX_FILES:,} files or {MAX_BYTES // 2**30} GiB"
                raise BadInput(f"{folder}: larger than the limit of {limit} for a source; give a smaller folder")
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from error
    return files


def _walk(folder: Path, prefix: str, barred: frozenset[Path]) -> Iterator[tuple[str, Path]]:
    names = sorted(os.listdir(folder))
    if prefix and MARKS_OF_CLUTTER.intersection(names):
        return
    if prefix and not names:
        yield prefix, folder
    barred |= {folder, *folder.parents}
    for name in names:
        path = Path(os.path.realpath(folder / name)) if (folder / name).is_symlink() else folder / name
        if name in CLUTTER or path in barred:
            continue
        if os.path.isdir(path):
            yield from _walk(path, f"{prefix}{name}/", barred)
        elif os.path.isfile(path):
            yield prefix + name, path


def freeze(files: Files, home: Home) -> Path:
    """The folder that holds the copy. Its name is the digest."""
    sources = home.cache / "sources"
    try:
        frozen = sources / _content_digest(files)
    except OSError as error:
        raise BadInput(f"{error.filename}: {error.strerror}") from error
    try:
        if not frozen.is_dir():
            frozen = _copy(files, sources)
        os.utime(frozen)
    except OSError as error:
        raise Unavailable(f"can't copy files to {sources}: {error}") from error
    return frozen


def _copy(files: Files, sources: Path) -> Path:
    sources.mkdir(parents=True, exist_ok=True)
    # FARM_HOME may lie in a checkout, which these copies must not make dirty.
    (sources.parent / ".gitignore").write_text("*\n")
    with tempfile.TemporaryDirectory(dir=sources, prefix=".copying-") as scratch:
        copy = Path(scratch, "copy")
        copy.mkdir()
        for name, path in files.items():
            (copy / name).parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                (copy / name).mkdir()
            else:
                shutil.copyfile(path, copy / name)
                (copy / name).chmod(0o755 if _is_program(path) else 0o644)
        # Named after what was copied, in case a file was saved in the meantime.
        frozen = sources / _content_digest({name: copy / name for name in files})
        try:
            copy.rename(frozen)
        except OSError:
            if not frozen.is_dir():
                raise
    return frozen


def _content_digest(files: Files) -> str:
    return digest({name: path.is_dir() or (file_digest(path), _is_program(path)) for name, path in files.items()})


def _is_program(path: Path) -> bool:
    return bool(path.stat().st_mode & 0o100)


def snapshot(folder: Path, suite: Suite, home: Home, majors: Sequence[str] = ()) -> Source:
    """`majors` are as for `find_folder`."""
    table = suite.source or SourceTable(path=folder)
    root, found = locate(folder, suite, majors)
    frozen = freeze_for_job(root, found, table, home)
    revision = ask(root, "rev-parse", "HEAD") if _is_tracked(root) else None
    release = release_of(root, found, table, revision) if table.git and table.package else None
    checkout = describe_checkout(root / found.path, root) if revision else None
    return Source(folder=frozen, digest=frozen.name, revision=revision, release=release, checkout=checkout)


def freeze_for_job(root: Path, found: PackageFolder, table: SourceTable, home: Home) -> Path:
    """A package that has moved is also copied to `subdir`, so that paths in results and options outlast the move."""
    files = list_files(root, home)
    if PurePath(found.path) != PurePath(table.subdir):
        files = {name: path for name, path in files.items() if not PurePath(name).is_relative_to(table.subdir)}
        files |= _under(PurePath(table.subdir).as_posix(), list_files(root / found.path, home))
    if table.support:
        files |= _under(SUPPORT_FOLDER, list_files(table.support, home))
    return freeze(files, home)


def _under(folder: str, files: Files) -> Files:
    return {f"{folder}/{name}": path for name, path in files.items()}


def locate(folder: Path, suite: Suite, majors: Sequence[str] = ()) -> tuple[Path, PackageFolder]:
    """The checkout's root and the suite's folder in it. `folder` is either."""
    folder, name = folder.resolve(), suite.name
    table = suite.source or SourceTable(path=folder)
    if not folder.is_dir():
        raise BadInput(f"{folder}: no such folder; correct --source or the [source] path of suite {name}")
    if table.path and table.package and folder != table.path:
        raise BadInput(f"--source {name}: its tests ship in the package {table.package}; use --with {folder} instead")
    root = _root_of(folder, suite, PurePath(table.subdir))
    if not majors and root != folder and is_package(folder, suite):
        return root, next(it for it in package_folders(root, suite) if root / it.path == folder)
    try:
        return root, find_folder(root, suite, majors)
    except Unavailable as error:
        raise BadInput(f"{root}: {error}; else give the root of a checkout") from error


def _root_of(folder: Path, suite: Suite, subdir: PurePath) -> Path:
    depth = len(subdir.parts)
    if is_package(folder, suite):
        top = ask(folder, "rev-parse", "--show-toplevel") if _is_tracked(folder) else None
        # Without a repository, only its name tells a folder of a checkout from a copy that stands alone.
        root = Path(top).resolve() if top else folder
        if folder.name.startswith(subdir.name) and root not in folder.parents[:2]:
            root = folder.parent
        return root if any(root / it.path == folder for it in package_folders(root, suite)) else folder
    if not (folder / subdir).is_dir() and folder.parts[-depth:] == subdir.parts:
        return folder.parents[depth - 1]
    return folder


def left_out_paths(suite: Suite, root: Path) -> list[str]:
    """The suite's `leave_out`, with what its patterns match in the source at `root`."""
    start = root / (suite.source.subdir if suite.source else ".")
    paths = [left.path for left in suite.leave_out]
    patterns = [path.replace(SOURCE_PLACEHOLDER, glob.escape(os.path.relpath(root, start))) for path in paths]
    return paths + [path for it in patterns if "*" in it for path in glob.glob(it, root_dir=start, recursive=True)]


def _is_tracked(folder: Path) -> bool:
    """The built-in suites belong to the farm, whatever checkout the farm itself lies in."""
    return not folder.resolve().is_relative_to(SUITES) and bool(ask(folder, "ls-tree", "--name-only", "HEAD"))


def is_experiment(folder: Path) -> bool:
    return _is_tracked(folder) and (is_dirty(folder) or not _on_default_branch(folder))


def _on_default_branch(folder: Path) -> bool:
    remote = ask(folder, "symbolic-ref", "--short", "refs/remotes/origin/HEAD")
    defaults = [remote.removeprefix("origin/")] if remote else ["main", "master"]
    if branch := ask(folder, "symbolic-ref", "--short", "HEAD"):
        branches = (
            ask(folder, "for-each-ref", "--format=%(refname:short)", "refs/heads", "refs/remotes") or ""
        ).split()
        return branch in defaults or branches == [branch]
    # CI checks out a commit, not a branch.
    here = (ask(folder, "for-each-ref", "--points-at=HEAD", "--format=%(refname:short)") or "").split()
    return any(name.removeprefix("origin/") in defaults for name in here)


def is_project(folder: Path) -> bool:
    return (folder / "pyproject.toml").is_file() or (folder / "setup.py").is_file()


def split_extras(entry: str) -> tuple[str, tuple[str, ...]]:
    """`./project[a,b]` is a path and two extras."""
    found = _EXTRAS.fullmatch(entry)
    return (found[1], tuple(re.findall(r"[\w.-]+", found[2]))) if found else (entry, ())


def freeze_requirement(requirement: str, folder: Path, home: Home) -> str:
    """A pin and a path under `{source}` come back as they are; local files as the absolute path of their copy."""
    place = requirement if os.path.exists(path_from(folder, requirement)) else split_extras(requirement)[0]
    if requirement.startswith(SOURCE_PLACEHOLDER):
        steps = PurePath(place).parts
        if steps[0] != SOURCE_PLACEHOLDER or ".." in steps:
            raise BadInput(f"--with {requirement}: give a path inside the source, such as {{source}}/cuda_core")
        return requirement
    path = path_from(folder, place)
    try:
        if requirement and (frozen := _freeze_path(path, home)):
            return f"{frozen}{requirement.removeprefix(place)}"
    except OSError as error:
        raise BadInput(f"--with {requirement:.200}: {error.strerror}") from error
    return _checked_pin(requirement, path)


def _freeze_path(path: Path, home: Home) -> Path | None:
    if path.is_file() and path.suffix == ".whl":
        return _freeze_wheels([path], home) / path.name
    if is_project(path):
        return freeze(list_files(path, home), home)
    wheels = sorted(path.glob("*.whl"))
    return _freeze_wheels(wheels, home) if wheels else None


def _freeze_wheels(wheels: list[Path], home: Home) -> Path:
    for wheel in wheels:
        try:
            parse_wheel_filename(wheel.name)
        except InvalidWheelFilename as error:
            raise BadInput(f"--with {wheel}: not a wheel's name; keep the name that the build gave it") from error
    return freeze({wheel.name: wheel for wheel in wheels}, home)


def _checked_pin(requirement: str, path: Path) -> str:
    try:
        pin = Requirement(requirement)
    except InvalidRequirement:
        pin = None
    if pin and not pin.url and not requirement.endswith((".whl", ".tar.gz", ".zip", ".txt")):
        return requirement
    if "://" in requirement:
        problem = "a URL can't be locked"
    elif requirement and path.exists():
        problem = "neither a wheel nor a folder with wheels, pyproject.toml or setup.py"
    else:
        problem = "neither a requirement nor a file or folder"
    raise BadInput(f"--with {redact(requirement)}: {problem}; {_WITH_TAKES}")
