"""Finds and parses the files to lint."""

import ast
import os
import platform
import warnings
from collections.abc import Iterable, Iterator
from importlib.util import decode_source
from pathlib import Path

from orchestrator.investigate.lint.module import Module
from orchestrator.model.errors import BadInput

MAX_SOURCE_BYTES = 8 * 2**20
NOT_THE_PROJECTS = {"__pycache__", "node_modules", "site-packages"}
ENVIRONMENT_MARKERS = ("pyvenv.cfg", "conda-meta")


def python_files(paths: Iterable[Path]) -> tuple[list[Path], list[str]]:
    """Each file once, and a sentence for each folder that can't be listed."""
    files: dict[str, Path] = {}
    problems: list[str] = []
    for path in paths:
        if not os.path.exists(path):
            raise BadInput(f"{path}: no such file or folder")
        found = list(_walk(path, problems)) if path.is_dir() else [path]
        if not found and not problems:
            raise BadInput(f"{path}: holds no .py file; name a folder of tests")
        files = {os.path.realpath(file): file for file in found} | files
    return sorted(files.values()), problems


def read_module(path: Path) -> Module:
    try:
        if not path.is_file():
            raise BadInput(f"{path}: not a regular file")
        if path.stat().st_size > MAX_SOURCE_BYTES:
            raise BadInput(f"{path}: larger than the limit of {MAX_SOURCE_BYTES // 2**20} MiB for a source file")
        source = decode_source(path.read_bytes())
        with warnings.catch_warnings(action="ignore"):
            return Module(source, ast.parse(source))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from error
    except UnicodeError as error:
        raise BadInput(f"{path}: not in the encoding that it declares; save it as UTF-8") from error
    except SyntaxError as error:
        place = f"{path}:{error.lineno}" if error.lineno else path
        raise BadInput(f"{place}: Python {platform.python_version()} can't parse this: {error.msg}") from error
    except (ValueError, LookupError, RecursionError, MemoryError) as error:
        raise BadInput(f"{path}: can't be parsed: {error}") from error


def _walk(top: Path, problems: list[str]) -> Iterator[Path]:
    for folder, folders, names in os.walk(
        top, onerror=lambda error: problems.append(f"{error.filename}: {error.strerror}")
    ):
        folders[:] = [name for name in folders if _is_the_projects(Path(folder, name))]
        yield from (Path(folder, name) for name in names if name.endswith(".py") and not name.startswith("."))


def _is_the_projects(folder: Path) -> bool:
    if folder.name.startswith(".") or folder.name in NOT_THE_PROJECTS:
        return False
    return not any(os.path.exists(folder / marker) for marker in ENVIRONMENT_MARKERS)
