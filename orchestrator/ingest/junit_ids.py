"""Turns JUnit's dotted class names back into node ids.

pytest writes both `/` and `::` as a dot. The guess rests on names alone, never on tracebacks, so that an id doesn't
change with the test's outcome.
"""

import re
from collections.abc import Container

_TEST_MODULE = re.compile(r"(?:^|\.)(?:test_[^.]*+|tests?|[a-z0-9_]{1,200}_test)(?:\.|$)")
_OTHER_SUFFIXES = frozenset({"rst", "md", "txt", "ipynb", "yaml", "yml", "pyx"})
_FOLDER_DOT = re.compile(r"(?<=[^.])\.(?!(?<=\d\.)\d)")
"""Not the dots of `cuda-12.9` or `.venv`."""


def dotted(test: str) -> str:
    """The class name and name under which pytest writes this id."""
    address, bracket, parameters = test.partition("[")
    file, *names = address.split("::")
    return ".".join([file.removesuffix(".py").replace("/", "."), *names]) + bracket + parameters


def names_test_module(classname: str) -> bool:
    return bool(_TEST_MODULE.search(classname))


def node_id(classname: str, name: str, file: str | None, classnames: Container[str]) -> str:
    path, classes = _split_at_file(classname, file) or _split_by_names(classname, classnames)
    return "::".join([path, *classes, name])


def collector_id(name: str, file: str | None) -> str:
    """Of a module, or of a folder whose conftest failed or skipped."""
    if known := _split_at_file(name, file):
        return known[0]
    path = _FOLDER_DOT.sub("/", name)
    last = path.rpartition("/")[2]
    return f"{path}.py" if last.startswith("test_") or last.endswith("_test") else path


def _split_at_file(classname: str, file: str | None) -> tuple[str, list[str]] | None:
    """xunit1 gives the file that defines the test, which for an inherited test isn't the one that holds it."""
    if not file:
        return None
    file = file.replace("\\", "/")
    module = dotted(file) + "."
    if not (classname + ".").startswith(module):
        return None
    return file, classname[len(module) :].split(".") if len(classname) > len(module) else []


def _split_by_names(classname: str, classnames: Container[str]) -> tuple[str, list[str]]:
    if not classname:
        return "", []
    parts = classname.split(".")
    end = len(parts)
    while end > 1 and parts[end - 1].lstrip("_")[:1].isupper():
        end -= 1
    if end > 1 and parts[end - 1] in _OTHER_SUFFIXES:
        return f"{_FOLDER_DOT.sub('/', '.'.join(parts[: end - 1]))}.{parts[end - 1]}", parts[end:]
    if end > 1 and parts[end - 2].startswith("test_") and ".".join(parts[: end - 1]) in classnames:
        end -= 1  # A class with a lower-case name, in a module that is known by its other tests.
    return _FOLDER_DOT.sub("/", ".".join(parts[:end])) + ".py", parts[end:]
