"""A run's tests as JUnit XML, in which those with an open high finding fail, even if pytest never reported them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import NamedTuple
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from orchestrator.cli.output import wording as words
from orchestrator.cli.output.terminal import shortened, visible
from orchestrator.ingest.formats.junit import EXPORT_NAME, dotted
from orchestrator.model.audits import Audit
from orchestrator.model.expectations import why_by_test
from orchestrator.model.findings import Finding, Problem
from orchestrator.model.job import Status
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING, PASSING, Outcome, Result
from pytest_cuda_farm.nodeids import parts_of

MAX_MESSAGE_LENGTH = 1_000
MAX_TEXT_LENGTH = 20_000
_COUNTS = {"tests": ".", "failures": "failure", "errors": "error", "skipped": "skipped"}


class ExportedJob(NamedTuple):
    job: Job
    results: Sequence[Result]
    waived: Collection[str]
    """Its failing tests that a waiver covers."""


class _Flag(NamedTuple):
    finding: Finding
    text: str


def tests_as_junit(audit: Audit, jobs: Iterable[ExportedJob]) -> str:
    root = Element("testsuites", name=EXPORT_NAME)
    root.extend([_suite(audit, exported) for exported in jobs])
    root.attrib |= {name: str(sum(int(it.attrib[name]) for it in root)) for name in ("tests", "failures", "errors")}
    indent(root)
    document: bytes = tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode() + "\n"


def xml_text(text: str, *, keep_lines: bool = False) -> str:
    """XML 1.0 has no way to write most control characters, even as references."""
    return re.sub("[\ud800-\udfff\ufffe\uffff]", "\ufffd", visible(text, keep_lines=keep_lines))


def count_cases(suite: Element) -> None:
    suite.attrib |= {count: str(len(suite.findall(f"testcase/{tag}"))) for count, tag in _COUNTS.items()}


def _suite(audit: Audit, exported: ExportedJob) -> Element:
    job = exported.job
    series = job.suite, job.environment.name
    started = f"{audit.run.started_at:%Y-%m-%dT%H:%M:%S}"
    suite = Element("testsuite", name=xml_text(" in ".join(series)), time=f"{job.seconds:.3f}", timestamp=started)
    # Jenkins knows a case by its class and name alone, and reads each dot as a package.
    package = ".".join(name.replace(".", "_") for name in series)
    if job.status is not Status.COMPLETE:
        case = SubElement(suite, "testcase", classname=xml_text(f"{package}.job"), name="is complete", time="0")
        _add(case, "error", job.status, f"The job is {job.status}" + (f": {job.detail}" if job.detail else ""))
    flags: dict[str, list[_Flag]] = defaultdict(list)
    for finding in audit.findings:
        if (finding.suite, finding.environment) == series and not finding.about_job:
            flag = _Flag(finding, "\n".join(_account(audit, finding)))
            for test in finding.tests:
                flags[test].append(flag)
    known = why_by_test(use for its_job, use in audit.known if its_job.id == job.id)
    results = {result.id: result for result in exported.results}
    for test in sorted(results.keys() | flags.keys()):
        excuse = f"known failure ({known[test]})" if test in known else "waived" if test in exported.waived else None
        _judge(_case(suite, package, test, results.get(test)), results.get(test), flags.get(test, []), excuse)
    count_cases(suite)
    return suite


def _account(audit: Audit, finding: Finding) -> Iterator[str]:
    yield f"{'waived' if finding.waived else finding.severity} {finding.rule} {finding.key}: {finding.summary}"
    if finding.alarming:
        yield from (f"{label}: {text}" for label, text in words.evidence_lines(Problem((finding,))))
        yield f"In full: farm show {finding.key} --run {audit.run.id}"


def _case(suite: Element, package: str, test: str, result: Result | None) -> Element:
    parts = parts_of(test)
    classname = ".".join(filter(None, [package, dotted(parts.file), parts.classes.replace("::", ".")]))
    names = {"classname": classname, "name": parts.function + parts.parameters or test or ".", "file": parts.file}
    seconds = f"{result.duration if result else 0:.3f}"
    return SubElement(suite, "testcase", {key: xml_text(value) for key, value in names.items()}, time=seconds)


def _judge(case: Element, result: Result | None, flags: Sequence[_Flag], excuse: str | None) -> None:
    """One verdict, since GitLab and most GitHub reporters read only the first."""
    said = f"{result.outcome}: {result.reason or ''}".removesuffix(": ") if result else "not in this run"
    text = "\n\n".join(filter(None, [*(flag.text for flag in flags), result and result.traceback]))
    if grave := next((flag.finding for flag in flags if flag.finding.alarming), None):
        _add(case, "failure", grave.rule, f"{grave.rule} {grave.key}: {grave.summary}", f"{said}\n\n{text}")
    elif result and result.outcome in FAILING and not excuse:
        _add(case, "failure" if result.outcome is Outcome.FAILED else "error", result.outcome, said, text)
    elif not result or result.outcome not in PASSING:
        excuse = excuse or ("waived" if any(flag.finding.waived for flag in flags) else None)
        SubElement(case, "skipped", message=_message(f"{excuse}; {said}" if excuse else said)).text = _text(text)
    elif text:
        SubElement(case, "system-out").text = _text(text)


def _add(case: Element, tag: str, kind: str, message: str, text: str = "") -> None:
    SubElement(case, tag, type=str(kind), message=_message(message)).text = _text(text or message)


def _message(text: str) -> str:
    return xml_text(shortened(text, MAX_MESSAGE_LENGTH))


def _text(text: str) -> str:
    return xml_text(shortened(text, MAX_TEXT_LENGTH), keep_lines=True)
