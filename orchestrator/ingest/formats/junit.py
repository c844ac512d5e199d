"""Reads the JUnit XML that pytest's `--junitxml` writes, and turns its class names back into node ids.

pytest writes both `/` and `::` as a dot. The guess rests on names alone, never on tracebacks, so that an id doesn't
change with the test's outcome.
"""

import math
import re
from collections.abc import Container
from dataclasses import dataclass, field
from datetime import UTC, datetime
from xml.parsers import expat

from orchestrator.ingest.formats import longrepr
from orchestrator.ingest.merge import merge_results
from orchestrator.ingest.text import XML_DEPTH, NotAReport
from orchestrator.model.errors import BadInput
from orchestrator.model.results import Account, Outcome, Result

EXPORT_NAME = "farm export"
"""Of the farm's own JUnit XML, which lies beside the reports that it exports."""
_TEST_MODULE = re.compile(r"(?:^|\.)(?:test_[^.]*+|tests?|[a-z0-9_]{1,200}_test)(?:\.|$)")
_OTHER_SUFFIXES = frozenset({"rst", "md", "txt", "ipynb", "yaml", "yml", "pyx"})
_FOLDER_DOT = re.compile(r"(?<=[^.])\.(?!(?<=\d\.)\d)")
"""Not the dots of `cuda-12.9` or `.venv`."""
_VERDICTS = ("failure", "error", "skipped")
_STAGE = re.compile(r'failed on (?:setup|teardown) with "')
_ESCAPE = re.compile(r"#x(1F[0-9A-F]{3}|[01][0-9A-F]|7F)")
_SKIP_PLACE = re.compile(r"([^\n]{1,1000}?):(\d{1,9}): ")


def dotted(test: str) -> str:
    """The class name and name under which pytest writes this id."""
    address, bracket, parameters = test.partition("[")
    file, *names = address.split("::")
    return ".".join([file.removesuffix(".py").replace("/", "."), *names]) + bracket + parameters


def names_test_module(classname: str) -> bool:
    return bool(_TEST_MODULE.search(classname))


def node_id(classname: str, name: str, file: str | None, classnames: Container[str]) -> str:
    path, classes = (
        _split_at_file(classname, file) or _split_below_file(classname, file) or _split_by_names(classname, classnames)
    )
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


def _split_below_file(classname: str, file: str | None) -> tuple[str, list[str]] | None:
    """PyTorch and unittest-xml-reporting leave the module, or its folders, out of the class name."""
    file = (file or "").replace("\\", "/").removeprefix("./")
    if not file.endswith(".py"):
        return None
    parts = classname.removeprefix("__main__.").split(".") if classname else []
    if parts and all(map(_names_class, parts)):
        return file, parts
    # Under --pyargs, pytest's own class names lack the way to the package too, and so do its ids.
    if file.startswith(("../", "/")) or "-packages/" in file:
        return None
    module = dotted(file).split(".")
    for length in range(min(len(parts), len(module)), 0, -1):
        if parts[:length] == module[-length:]:
            return file, parts[length:]
    return None if parts else (file, [])


def _names_class(part: str) -> bool:
    return part.lstrip("_")[:1].isupper()


def _split_by_names(classname: str, classnames: Container[str]) -> tuple[str, list[str]]:
    if not classname:
        return "", []
    parts = classname.split(".")
    end = len(parts)
    while end > 1 and _names_class(parts[end - 1]):
        end -= 1
    if end > 1 and parts[end - 1] in _OTHER_SUFFIXES:
        return f"{_FOLDER_DOT.sub('/', '.'.join(parts[: end - 1]))}.{parts[end - 1]}", parts[end:]
    if end > 1 and parts[end - 2].startswith("test_") and ".".join(parts[: end - 1]) in classnames:
        end -= 1  # A class with a lower-case name, in a module that is known by its other tests.
    return _FOLDER_DOT.sub("/", ".".join(parts[:end])) + ".py", parts[end:]


@dataclass(slots=True)
class _Verdict:
    tag: str
    type: str
    message: str
    text: list[str] = field(default_factory=list)


@dataclass(slots=True)
class _Case:
    suite: int
    attributes: dict[str, str]
    verdicts: list[_Verdict] = field(default_factory=list)


class _Document:
    """Keeps the test cases as they stream by, and nothing of the tree."""

    def __init__(self, text: str) -> None:
        self.cases: list[_Case] = []
        self.suites: list[dict[str, str]] = []
        self._open: list[str] = []
        self._parser = parser = expat.ParserCreate()
        parser.buffer_text = True
        parser.StartElementHandler, parser.EndElementHandler = self._start, self._end
        parser.StartDoctypeDeclHandler = self._refuse_doctype
        try:
            parser.Parse(text, True)
        except expat.ExpatError as error:
            raise BadInput(f"the XML is cut short or damaged ({error}); fetch or write the file again") from None
        finally:
            del self._parser  # It refers back to this document, which would then outlive its use.

    def _start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self._open) == XML_DEPTH:
            raise BadInput(f"the XML is nested past the limit of {XML_DEPTH} levels, which no JUnit report is")
        if tag == "testcase":
            self.cases.append(_Case(len(self.suites), attributes))
        elif tag in ("testsuites", "testsuite"):
            self.suites.append(attributes)
        elif tag in _VERDICTS and self._open[-1:] == ["testcase"]:
            verdict = _Verdict(tag, attributes.get("type", ""), _unescaped(attributes.get("message", "")))
            self.cases[-1].verdicts.append(verdict)
            self._parser.CharacterDataHandler = verdict.text.append
        self._open.append(tag)

    def _end(self, tag: str) -> None:
        self._open.pop()
        if tag in _VERDICTS:
            self._parser.CharacterDataHandler = None

    def _refuse_doctype(self, *_: object) -> None:
        raise BadInput("the XML declares a DOCTYPE or entities, which pytest never writes; import pytest's own file")


def recognises(text: str) -> bool:
    return bool(re.match(r"\s*<(?:\?xml|!--|!DOCTYPE test|testsuite)", text)) and "<testsuite" in text[:65536]


def read(text: str) -> Account:
    document = _Document(text.lstrip())
    if document.suites and document.suites[0].get("name") == EXPORT_NAME:
        raise NotAReport("JUnit XML from `farm export`, in which findings are failures; import the job's own report")
    if not _is_from_pytest(document):
        raise NotAReport("JUnit XML of another tool than pytest; write it with pytest --junitxml=FILE")
    modules = {case.attributes.get("classname", "") for case in document.cases}
    results, problems = [], []
    namesakes = _namesakes(document.cases)
    for case in _without_reruns(document.cases):
        if not case.attributes.get("name"):
            problems.append("pytest was interrupted in the middle of a test.")
        elif (case.attributes.get("classname"), case.attributes["name"]) == ("pytest", "internal"):
            problems.append("pytest stopped with an internal error.")
        else:
            results.extend(_results(case, modules, namesakes))
    # A failure followed by a failed teardown repeats the test case.
    return Account(merge_results(results, ()), problems, _started_at(document))


def _namesakes(cases: list[_Case]) -> set[str]:
    """Class names under which one test name comes from several files. Such a class name holds no module."""
    files: dict[tuple[str, str | None], str] = {}
    found = set()
    for case in cases:
        classname, file = case.attributes.get("classname", ""), case.attributes.get("file")
        if file and files.setdefault((classname, case.attributes.get("name")), file) != file:
            found.add(classname)
    return found


def _without_reruns(cases: list[_Case]) -> list[_Case]:
    """A try that was run again looks like a pass."""
    keys = [(case.suite, *map(case.attributes.get, ("file", "classname", "name"))) for case in cases]
    last = dict(zip(keys, cases, strict=True))
    return [case for key, case in zip(keys, cases, strict=True) if case.verdicts or case is last[key]]


def _is_from_pytest(document: _Document) -> bool:
    """`junit_suite_name` can replace the name, and then Python's module names tell."""
    return any(suite.get("name") in ("pytest", "pytest tests") for suite in document.suites) or any(
        "status" not in case.attributes
        and (
            names_test_module(case.attributes.get("classname") or case.attributes.get("name", ""))
            or case.attributes.get("file", "").endswith(".py")
        )
        for case in document.cases
    )


def _results(case: _Case, modules: set[str], namesakes: set[str]) -> list[Result]:
    attributes = case.attributes
    collector = any(verdict.message in ("collection failure", "collection skipped") for verdict in case.verdicts)
    classname, name = attributes.get("classname", ""), _unescaped(attributes["name"])
    file = attributes.get("file")
    if collector and not classname:
        test = collector_id(name, file)
    elif file and classname in namesakes and not _split_below_file(classname, file):
        test = "::".join(filter(None, [file, classname, name]))
    else:
        test = node_id(classname, name, file, modules)
    duration = _seconds(attributes.get("time", ""))
    if not case.verdicts:
        return [Result(test, Outcome.PASSED, duration=duration)]
    return [_judge(test, verdict)._replace(duration=duration, collector=collector) for verdict in case.verdicts]


def _judge(test: str, verdict: _Verdict) -> Result:
    text, message = _unescaped("".join(verdict.text)), verdict.message
    if verdict.tag == "skipped":
        return _skip(test, verdict, text)
    if message == "collection failure":
        message = ""
    elif stage := _STAGE.match(message):
        message = message[stage.end() :].removesuffix('"')
    outcome = Outcome.FAILED if verdict.tag == "failure" else Outcome.ERROR
    return longrepr.failure(test, outcome, message, text, longrepr.last_place(text, longrepr.root_of(text, test)))


def _skip(test: str, verdict: _Verdict, text: str) -> Result:
    if verdict.type == "pytest.xfail":
        return Result(test, Outcome.XFAILED, longrepr.xfail_reason(verdict.message))
    if verdict.message == "xfail-marked test passes unexpectedly":
        return Result(test, Outcome.XPASSED)
    root = longrepr.root_of(text, test)
    if verdict.message == "collection skipped":
        return longrepr.skipped(test, text, root)
    found = _SKIP_PLACE.match(text)
    location = longrepr.place(found[1], found[2], root) if found else None
    return Result(test, Outcome.SKIPPED, longrepr.skip_reason(verdict.message), location=location)


def _unescaped(text: str) -> str:
    """pytest writes characters that XML forbids as `#x1B`."""
    return _ESCAPE.sub(lambda found: chr(int(found[1], 16)), text) if "#x" in text else text


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if math.isfinite(seconds) and seconds > 0 else 0.0


def _started_at(document: _Document) -> datetime | None:
    """Older pytest writes the local time without its zone. Read as UTC, it still tells one night from the next."""
    stamp = next((suite["timestamp"] for suite in document.suites if "timestamp" in suite), "")
    try:
        started = datetime.fromisoformat(stamp)
    except ValueError:
        return None
    return started.replace(tzinfo=started.tzinfo or UTC) if 1970 < started.year < 9999 else None
