"""A problem or finding as a bug report in Markdown, ready for an issue tracker."""

from collections.abc import Iterator, Sequence

from orchestrator.model import markdown
from orchestrator.model.changes import Changes
from orchestrator.model.errors import NotFound
from orchestrator.model.findings import CulpritKind, Finding, Problem
from orchestrator.model.origins import COMMIT_SHOWN, Origin
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import Placed
from orchestrator.service.findings.audits import headline
from orchestrator.service.views.finding import Commands, FindingQuery, finding_view
from orchestrator.service.views.problems import findings_in
from orchestrator.service.views.scope import Scope

MAX_TESTS = 20
MAX_LISTED = 10
MAX_TEXT_LENGTH = 400


def bug_report(farm: Farm, key: str, scope: Scope) -> str:
    """Of what the finding's page shows."""
    view = finding_view(farm, key, FindingQuery(**scope.model_dump()))
    if not view.parts:
        raise NotFound(f"finding {key} has closed, so there is nothing to report")
    by_key = {(job.id, it.key, it.waived, it.known): (job, it) for job, it in findings_in(farm, scope)[1]}
    placed = [by_key[it.job.id, it.finding["key"], it.finding["waived"], it.finding["known"]] for it in view.parts]
    problem, (job, lead) = Problem(tuple(finding for _, finding in placed)), placed[0]
    title = f"{', '.join(problem.suites)}: {view.problem.headline}"
    dashboard = farm.config.settings.notify.dashboard_url
    page = f"{dashboard}/findings/{key}?run={job.run_id}" if dashboard else None
    blocks = [
        f"# {_prose(title)}",
        f"Reason given: {_code(lead.reason)}" if lead.reason else "",
        _section("What was lost", _lost(problem)),
        _section("Where", _where(placed)),
        _section("Culprit", _culprits(placed)),
        _section("What changed", _changed(placed)),
        _section("How to reproduce", _steps(view.commands, job.origin)),
        _section("Who can act", _people(problem)),
        f"Found by cuda-farm in run {job.run_id} as {markdown.link(_code(key), page)}.",
    ]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _lost(problem: Problem) -> Iterator[str]:
    yield _list(list(dict.fromkeys(f"{it.rule}: {_prose(headline(it))}" for it in problem.findings)))
    if problem.tests:
        yield "Tests:"
        yield _list(list(map(_code, problem.tests)), MAX_TESTS)
    if checks := problem.lead.evidence.details.get("checks"):
        yield "Checks that didn't run:"
        yield _list([f"{_code(it['text'])} at {_code('{file}:{line}'.format_map(it))}" for it in checks])
    if problem.handled:
        yield "Exceptions that were caught on the way:"
        places = [f" at {_code(f'{it.file}:{it.line}')}" if it.file and it.line else "" for it in problem.handled]
        yield _list([_code(f"{it.type}: {it.message}") + at for it, at in zip(problem.handled, places, strict=True)])


def _where(placed: Sequence[Placed]) -> Iterator[str]:
    lines = [
        f"{_code(job.suite)} in {_code(job.environment.name)}"
        + (f", commit {_commit(job.origin.commit, job.origin)}" if job.origin.commit else "")
        + (" with uncommitted changes" if job.origin.dirty else "")
        + (f" ({markdown.link('CI job', job.origin.url)})" if job.origin.url else "")
        for job, _ in placed
    ]
    places = (f"At {_code(it.evidence.location)}" for _, it in placed if it.evidence.location)
    yield _list(list(dict.fromkeys([*lines, *places])))


def _culprits(placed: Sequence[Placed]) -> Iterator[str]:
    lines = [
        f"Commit {_commit(it.bad, job.origin)} {_code(it.subject or '')} by {_prose(it.author or '')}"
        if it.kind is CulpritKind.COMMIT and it.bad
        else _code(it.title)
        for job, finding in placed
        for it in finding.evidence.culprits
    ]
    if lines:
        yield "A bisection found:"
        yield _list(list(dict.fromkeys(lines)))
    yield from dict.fromkeys(_prose(it.evidence.bisection) for _, it in placed if it.evidence.bisection)


def _changed(placed: Sequence[Placed]) -> Iterator[str]:
    finding: Finding | None = next((it for _, it in placed if it.evidence.baseline_run), None)
    if not (finding and (evidence := finding.evidence).baseline_run and evidence.first_run):
        return
    yield _prose(f"From {evidence.baseline_run.title} to {evidence.first_run.title}, in {finding.environment}:")
    others = [it for it in evidence.differences if not (evidence.changes and it.fact == "revision")]
    values = [[_code(value) if value is not None else "absent" for value in (it.before, it.after)] for it in others]
    yield _list([f"{_code(it.fact)}: {was} → {now}" for it, (was, now) in zip(others, values, strict=True)])
    if evidence.changes:
        yield from _commits(evidence.changes)
    elif not others:
        yield "No recorded fact, package or commit differs."


def _commits(changes: Changes) -> Iterator[str]:
    span = markdown.link(_code(f"{changes.good[:COMMIT_SHOWN]}..{changes.bad[:COMMIT_SHOWN]}"), changes.url)
    yield f"{span}: {changes.extent}" + (f" ({changes.note})." if changes.note else ".")
    lines = [
        f"{markdown.link(_code(it.commit[:COMMIT_SHOWN]), it.url)} {_code(it.subject)} by {_prose(it.author)}"
        + (f", touches {', '.join(map(_code, it.touches))}" if it.touches else "")
        for it in changes.commits
    ]
    yield _list(lines, total=changes.count)


def _steps(commands: Commands, origin: Origin) -> Iterator[str]:
    if command := commands.reproduce or commands.resume:
        # The farm starts pytest in the right folder by itself.
        folder = f", in {_code(origin.folder)}" if origin.definitions and origin.folder != "." else ""
        yield f"At commit {_code(origin.commit)}{folder}:" if origin.commit else ""
        yield markdown.shell_block(_printable(command))
    if commands.rerun:
        yield "With the baseline's packages:"
        yield markdown.shell_block(_printable(commands.rerun))


def _people(problem: Problem) -> Iterator[str]:
    named = {"Owners": problem.owners, "Assignee": problem.assignees}
    lines = [f"{role}: {', '.join(map(_code, names))}" for role, names in named.items() if names]
    yield _list([*lines, *(f"Issue: <{url}>" for url in problem.issues)])


def _section(title: str, blocks: Iterator[str]) -> str:
    body = "\n\n".join(filter(None, blocks))
    return body and f"## {title}\n\n{body}"


def _list(items: Sequence[str], limit: int = MAX_LISTED, total: int | None = None) -> str:
    shown = list(items[:limit])
    more = (total or len(items)) - len(shown)
    return "\n".join(f"- {item}" for item in [*shown, *([f"and {more:,} more"] if more > 0 else [])])


def _commit(commit: str, origin: Origin) -> str:
    return markdown.link(_code(commit[:COMMIT_SHOWN]), origin.link_to(commit))


def _code(text: str) -> str:
    return markdown.code(_line(text) or " ")


def _prose(text: str) -> str:
    return markdown.prose(_line(text))


def _line(text: str) -> str:
    line = _printable(" ".join(text.split()))
    return line if len(line) <= MAX_TEXT_LENGTH else f"{line[: MAX_TEXT_LENGTH - 1]}…"


def _printable(text: str) -> str:
    return "".join(it if it.isprintable() else ascii(it)[1:-1] for it in text)
