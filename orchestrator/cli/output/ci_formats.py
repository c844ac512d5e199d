"""An audit as Markdown, GitHub workflow commands, SARIF, JUnit XML or CSV. In each, users' text stays text."""

import csv
import io
import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from xml.etree import ElementTree

from orchestrator.cli.output import wording as words
from orchestrator.cli.output.junit import count_cases, xml_text
from orchestrator.cli.output.terminal import shortened, visible
from orchestrator.investigate.lint import LintFinding
from orchestrator.investigate.lint.rules import RULES as LINT_RULES
from orchestrator.investigate.lint.sarif import lint_result, sarif_log, sarif_result
from orchestrator.model.audits import Audit, AuditedJob, Closure, Way
from orchestrator.model.expectations import KnownFailureUse
from orchestrator.model.findings import Finding, Problem, Severity, State
from orchestrator.model.markdown import code, prose
from orchestrator.service.findings.audits import fold, headline
from pytest_cuda_farm.nodeids import file_of

MAX_TESTS = 10
MAX_TEXT_LENGTH = 300
MAX_MARKDOWN_LENGTH = 60_000
"""A comment on GitHub holds 65,536 characters."""

_ANNOTATIONS = {Severity.HIGH: "error", Severity.MEDIUM: "warning", Severity.INFO: "notice"}
_LEVELS = {Severity.HIGH: "error", Severity.MEDIUM: "warning", Severity.INFO: "note"}
_COLUMNS = ("key", "rule", "severity", "state", "waived", "suite", "environment", "reason", "test")


def markdown(audit: Audit) -> str:
    problems, names = fold(audit.findings), words.environment_names(audit)
    title = f"Audit of {audit.run.title} on {audit.run.branch}{words.compared_with(audit)}"
    blocks = [f"## {_prose(title)}: {words.verdict(audit, problems)}"]
    blocks += [f"> {_prose(caveat)}" for caveat in words.caveats(audit)]
    notable = [_markdown_problem(audit, problem, names) for problem in problems if not words.is_routine(problem)]
    notable += map(_markdown_known, words.known_failures(audit.known, names))
    if shared := [f"- `{key}`: {_code(text)}" for key, text in words.also_on_main(audit)]:
        notable.append(iter(["### Also on main", "", *shared]))
    if closed := [f"- **{way}** `{key}`: {_code(text)}" for way, key, text in words.closures(audit)]:
        notable.append(iter(["### Closed", "", *closed]))
    for shown, lines in enumerate(notable):
        block = "\n".join(lines)
        if sum(map(len, blocks)) + len(block) > MAX_MARKDOWN_LENGTH:
            blocks.append(f"And {len(notable) - shown:,} more: `farm audit {audit.run.id} --all` lists them.")
            break
        blocks.append(block)
    for _, _, tally in words.tallies(audit):
        blocks.append(f"In all, {tally}: `farm coverage {audit.run.id}` says why.")
    return "\n\n".join(blocks) + "\n"


def github(audit: Audit) -> str:
    names = words.environment_names(audit)
    # Under --only-new, main's standing warnings would otherwise mark every pull request.
    own = (it for it in _to_annotate(audit) if audit.on_main is None or it.lead.alarming or it.state is State.NEW)
    lines = [_annotation(problem, names) for problem in own]
    lines += map(_known_annotation, words.known_failures(audit.known, names))
    lines += [f"::notice title=also on main {key}::{_command_data(text)}" for key, text in words.also_on_main(audit)]
    lines += [f"::notice title={way} {key}::{_command_data(text)}" for way, key, text in words.closures(audit)]
    lines += [f"::notice title=farm audit::{_command_data(caveat)}" for caveat in words.caveats(audit)]
    return "".join(f"{line}\n" for line in lines)


def sarif(audit: Audit, lint: Sequence[LintFinding] = ()) -> str:
    """A result needs a file, so what concerns a whole job is a notification."""
    names, results, notifications = words.environment_names(audit), [], []
    rules = {it.rule: LINT_RULES[it.rule].summary for it in lint}
    for problem in _to_annotate(audit):
        lead = problem.lead
        text = "\n".join(map(visible, [f"In {words.where(problem, names)}:", *_message(problem)]))
        if lead.about_job or not lead.tests:
            notifications.append(text)
            continue
        file, line = _place(lead) or (file_of(lead.tests[0]), "1")
        rules.setdefault(lead.rule, lead.rule)
        result = sarif_result(lead.rule, _LEVELS[lead.severity], text, file, max(1, int(line)))
        results.append(result | {"partialFingerprints": {"problem/v1": problem.key}})
    results += [lint_result(finding, "error") for finding in lint]
    return json.dumps(sarif_log("farm audit", rules, results, notifications), indent=2) + "\n"


def junit(audit: Audit) -> str:
    """A suite for each job and a case for each finding. Only what would fail `farm audit` fails here."""
    root = ElementTree.Element("testsuites", name=xml_text(f"farm audit of {audit.run.title}"))
    root.extend(_junit_suite(audit, audited) for audited in audit.jobs)
    ElementTree.indent(root)
    document: bytes = ElementTree.tostring(root, encoding="us-ascii", xml_declaration=True)
    return document.decode() + "\n"


def as_csv(audit: Audit) -> str:
    """A row for each test of each finding, and of each known failure."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(_COLUMNS)
    for found, state in (*((it, it.state) for it in audit.findings), *((it, "on-main") for it in audit.on_main or ())):
        head = found.key, found.rule, found.severity, state, str(found.waived).lower()
        for test in found.tests or [""]:
            writer.writerow([*head, *map(_cell, (found.suite, found.environment, found.reason, test))])
    for closure in _closed(audit):
        found = closure.finding
        named = found.key, closure.way.value, Severity.INFO, "closed", "false"
        writer.writerows(
            [*named, *map(_cell, (found.suite, found.environment, found.reason, it))] for it in found.tests
        )
    for job, use in audit.known:
        for rule, tests in (("known-failure", use.failed), ("known-failure-passes", use.passed)):
            start = "", rule, Severity.INFO, State.ONGOING, "false"
            writer.writerows([*start, *map(_cell, (job.suite, job.environment.name, use.why, test))] for test in tests)
    return text.getvalue()


FORMATS: dict[str, Callable[[Audit], str]] = {
    "markdown": markdown,
    "github": github,
    "sarif": sarif,
    "junit": junit,
    "csv": as_csv,
}


def of_check(form: str, audit: Audit, lint: Sequence[LintFinding], notes: Sequence[str]) -> str:
    """With what only a check knows, as far as the format has room for it."""
    if form == "sarif":
        return sarif(audit, lint)
    lines = []
    if form == "github":
        places = (f"file={_command_property(it.file)},line={it.line},title={it.rule}" for it in lint)
        lines = [f"::error {place}::{_command_data(it.message)}" for place, it in zip(places, lint, strict=True)]
        lines += [f"::notice title=farm check::{_command_data(note)}" for note in notes]
    elif form == "markdown":
        lines = [f"\n**{it.rule}** at {_code(f'{it.file}:{it.line}')}: {_prose(it.message)}" for it in lint[:MAX_TESTS]]
        lines += [f"\n> {_prose(shortened(note, MAX_TEXT_LENGTH))}" for note in notes[:MAX_TESTS]]
    return FORMATS[form](audit) + "".join(f"{line}\n" for line in lines)


def _to_annotate(audit: Audit) -> Iterator[Problem]:
    return (problem for problem in fold(audit.findings) if not problem.lead.waived and not words.is_routine(problem))


def _place(finding: Finding) -> tuple[str, str] | None:
    file, _, line = (finding.evidence.location or "").rpartition(":")
    return (file, line) if file and line.isdecimal() else None


def _message(problem: Problem) -> list[str]:
    lines = [f"{finding.summary} [{key}]" for key, finding in words.by_rule(problem.grave)]
    return [*lines, *_evidence_and_tests(problem, MAX_TESTS)]


def _markdown_problem(audit: Audit, problem: Problem, names: Mapping[str, str]) -> Iterator[str]:
    lead = problem.lead
    label = "Waived" if lead.waived else f"{lead.severity.capitalize()}, {problem.state}"
    title = problem.headline if problem.is_mixed else _code(lead.reason) if lead.reason else lead.rule
    yield f"### {label}: {title}"
    yield ""
    place = f", at {_code(location)}" if (location := words.location(problem)) else ""
    yield f"In {_code(words.where(problem, names))}{place}"
    yield ""
    for key, finding in words.by_rule(problem.grave):
        yield f"- **{finding.rule}** `{key}`: {_prose(finding.summary if problem.is_mixed else headline(finding))}"
    yield from (f"- {label}: {_code(text, whole=label == 'rerun')}" for label, text in words.evidence_lines(problem))
    if words.is_of_a_change(audit) and (accept := words.to_accept(audit, problem)):
        yield f"- if it was meant: {_code(accept, whole=True)}"
    yield from _markdown_tests(problem.tests)


def _markdown_known(known: words.KnownEntry) -> Iterator[str]:
    yield from (f"### {_prose(known.title)}", "", _code(known.why))
    yield from _markdown_tests(known.tests)


def _markdown_tests(tests: Sequence[str]) -> Iterator[str]:
    if tests:
        yield from ("", f"<details><summary>Tests ({len(tests):,})</summary>", "")
        yield from (f"- {_code(test)}" for test in tests[:MAX_TESTS])
        yield from [f"- and {len(tests) - MAX_TESTS:,} more"] if len(tests) > MAX_TESTS else []
        yield from ("", "</details>")


def _code(text: str, *, whole: bool = False) -> str:
    return code(visible(text if whole else shortened(text, MAX_TEXT_LENGTH)))


def _prose(text: str) -> str:
    return prose(visible(text))


def _annotation(problem: Problem, names: Mapping[str, str]) -> str:
    lead = problem.lead
    properties = {"file": place[0], "line": place[1]} if (place := _place(lead)) else {}
    properties["title"] = f"{lead.rule}: {words.where(problem, names)}"
    spelled = ",".join(f"{name}={_command_property(value)}" for name, value in properties.items())
    return f"::{_ANNOTATIONS[lead.severity]} {spelled}::{'%0A'.join(map(_command_data, _message(problem)))}"


def _known_annotation(known: words.KnownEntry) -> str:
    lines = [known.why, *_some(known.tests, MAX_TESTS)]
    return f"::notice title={_command_property(known.title)}::{'%0A'.join(map(_command_data, lines))}"


def _evidence_and_tests(problem: Problem, limit: int | None = None) -> Iterator[str]:
    yield from (f"{label}: {text}" for label, text in words.evidence_lines(problem))
    yield from _some(problem.tests, limit)


def _some(tests: Sequence[str], limit: int | None) -> Iterator[str]:
    yield from tests[:limit]
    if limit and len(tests) > limit:
        yield f"and {len(tests) - limit:,} more"


def _command_data(text: str) -> str:
    return visible(text).replace("%", "%25")


def _command_property(text: str) -> str:
    return _command_data(text).replace(":", "%3A").replace(",", "%2C")


def _junit_suite(audit: Audit, audited: AuditedJob) -> ElementTree.Element:
    series = audited.job.suite, audited.job.environment.name
    name = xml_text(" in ".join(series))
    suite = ElementTree.Element("testsuite", name=name)
    history = ElementTree.SubElement(suite, "testcase", classname=name, name="compared with history")
    if audited.compared_with is None:
        ElementTree.SubElement(history, "skipped", message="no history, so regressions can't be seen")
    suite.extend(_junit_case(found, name) for found in audit.findings if (found.suite, found.environment) == series)
    suite.extend(_junit_on_main(it, name) for it in audit.on_main or () if (it.suite, it.environment) == series)
    suite.extend(case for use in audited.known for case in _junit_known(use, name))
    suite.extend(
        _junit_closed(it, name) for it in _closed(audit) if (it.finding.suite, it.finding.environment) == series
    )
    count_cases(suite)
    return suite


def _junit_case(finding: Finding, suite: str) -> ElementTree.Element:
    name = f"{finding.rule} {finding.key}" + (f" (waiver {finding.waiver})" if finding.waived else "")
    case = ElementTree.Element("testcase", classname=suite, name=name)
    if place := _place(finding):
        case.attrib |= {"file": xml_text(place[0]), "line": place[1]}
    details = "\n".join(map(xml_text, [finding.summary, *_evidence_and_tests(Problem((finding,)))]))
    if finding.alarming or finding.waived:
        tag = "skipped" if finding.waived else "error" if finding.about_job else "failure"
        ElementTree.SubElement(case, tag, message=xml_text(finding.summary)).text = details
    else:
        ElementTree.SubElement(case, "system-out").text = details
    return case


def _junit_on_main(finding: Finding, suite: str) -> ElementTree.Element:
    case = ElementTree.Element("testcase", classname=suite, name=f"{finding.rule} {finding.key} (also on main)")
    ElementTree.SubElement(case, "skipped", message=xml_text(finding.summary)).text = "\n".join(
        map(xml_text, finding.tests)
    )
    return case


def _closed(audit: Audit) -> Iterator[Closure]:
    return (closure for closure in audit.closed if closure.way in (Way.FIXED, Way.ACCEPTED))


def _junit_closed(closure: Closure, suite: str) -> ElementTree.Element:
    """Under the name that failed, so that a CI system sees the case pass."""
    case = ElementTree.Element("testcase", classname=suite, name=f"{closure.finding.rule} {closure.finding.key}")
    ElementTree.SubElement(case, "system-out").text = xml_text(closure.account)
    return case


def _junit_known(use: KnownFailureUse, suite: str) -> Iterator[ElementTree.Element]:
    for test in use.failed:
        case = ElementTree.Element("testcase", classname=suite, name=xml_text(f"known failure {test}"))
        ElementTree.SubElement(case, "skipped", message=xml_text(use.why))
        yield case
    for test in use.passed:
        case = ElementTree.Element("testcase", classname=suite, name=xml_text(f"known failure now passes {test}"))
        ElementTree.SubElement(case, "system-out").text = xml_text(
            f"Remove or narrow the suite's known_failure: {use.why}"
        )
        yield case


def _cell(text: str) -> str:
    """A spreadsheet would run a cell that starts like a formula."""
    text = visible(text)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text
