"""The two ways in which a person settles a finding: accepting it for good, or waiving it for a while."""

import secrets
from collections import defaultdict
from collections.abc import Container, Iterator, Sequence
from datetime import UTC, datetime
from itertools import pairwise
from pathlib import Path

from orchestrator.audit.findings.waiver_file import RepoAcceptance, Waiver, append_entries, waivers_path
from orchestrator.audit.keys import MAX_LENGTH, steady, without_numbers
from orchestrator.audit.rules import LEFT_OUT_RULE, rule_of
from orchestrator.config.files import validate_options
from orchestrator.ingest.text import storable
from orchestrator.model.baselines import Acceptance, Baseline
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.records import Run
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_run
from orchestrator.service.findings.baselines import run_baselines
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.store import audits, jobs, runs

RUNS_SEARCHED = 50
MAX_WHY_LENGTH = 2000
WHY_ACCEPTED, WHY_WAIVED = "why this was meant", "why this can wait"
"""What stands for the reason in the commands that the farm suggests."""


def find_findings(
    farm: Farm,
    keys: Sequence[str],
    run: Run | None = None,
    baselines: Sequence[Baseline] | None = None,
    *,
    checks: bool = False,
) -> tuple[Run, list[Finding]]:
    """By the keys of findings or of problems. Without a run, from the newest run that has them all.

    With `checks`, also from what `farm check` has reported.
    """
    missing = set(keys)
    for candidate, against in _candidates(farm, run, baselines, checks=checks):
        findings = audit_run(farm, candidate, against).findings
        named = {key: [finding for finding in findings if key in finding.names] for key in keys}
        if all(named.values()):
            return candidate, [finding for finding in findings if not finding.names.isdisjoint(keys)]
        missing -= {key for key, found in named.items() if found}
    where = run.title if run else f"any one of the last {RUNS_SEARCHED} runs"
    raise NotFound(f"no open finding {', '.join(sorted(missing or keys))} in {where}; `farm audit` shows the keys")


def _candidates(
    farm: Farm, run: Run | None, baselines: Sequence[Baseline] | None, *, checks: bool
) -> Iterator[tuple[Run, Sequence[Baseline] | None]]:
    with farm.database.read() as connection:
        listed = [run] if run else runs.list_runs(connection, limit=RUNS_SEARCHED)
        scratch = runs.scratch_runs(connection, RUNS_SEARCHED) if checks and baselines is None else []
    yield from ((it, baselines) for it in listed)
    # A check runs the change and then its base, and stores no findings.
    for base, change in pairwise(scratch):
        if run is None or run.id == change.id:
            yield change, run_baselines(farm, base)


def accept_in_repo(
    farm: Farm, run: Run, findings: Sequence[Finding], why: str, environment: str | None = None
) -> tuple[Path, list[RepoAcceptance]]:
    """An entry holds in any environment, since a laptop's isn't named as CI's, unless the run tells them apart."""
    _check_why(why)
    with farm.database.read() as connection:
        families = {
            (job.suite, job.environment.name): job.environment.family for job in jobs.jobs_of(connection, run.id)
        }
    losses: dict[tuple[str, str, str, tuple[str, ...]], set[str]] = defaultdict(set)
    for it in _settleable(findings):
        # Why a test is gone is the farm's own wording, and depends on whether the home has the source.
        reason = "*" if it.rule == LEFT_OUT_RULE else _reason_pattern(it)
        losses[it.suite, it.rule, reason, it.tests].add(families[it.suite, it.environment])
    entries = []
    for (suite, rule, reason, tests), where in losses.items():
        is_everywhere = where == {family for (its_suite, _), family in families.items() if its_suite == suite}
        for pattern in [environment] if environment is not None else ["*"] if is_everywhere else sorted(where):
            scope = {"suite": suite, "environment": pattern, "rule": rule, "reason": reason, "tests": tests}
            entries.append(validate_options(scope | {"why": why, "id": secrets.token_hex(4)}, RepoAcceptance))
    path = waivers_path(farm.config.folder)
    append_entries(path, entries)
    return path, entries


def _check_why(why: str) -> None:
    if not why.strip() or len(why) > MAX_WHY_LENGTH or storable(why) != why:
        raise BadInput(f"--why: say why the change was meant, in up to {MAX_WHY_LENGTH:,} characters of UTF-8 text")
    _refuse_placeholder(why)


def _refuse_placeholder(why: str) -> None:
    if why.strip(" .\N{HORIZONTAL ELLIPSIS}'\"").lower() in ("", WHY_ACCEPTED, WHY_WAIVED):
        raise BadInput(f"--why: {why!r:.80} only stands for the reason; give your own")


def accept_findings(farm: Farm, run: Run, findings: Sequence[Finding], why: str, by: str) -> list[Finding]:
    """Records that these changes were meant, from this run on. Returns those that it settled."""
    _check_why(why)
    chosen = _settleable(findings)
    now = datetime.now(UTC).replace(microsecond=0)
    with farm.database.write() as connection:
        its_jobs = {(job.suite, job.environment.name): job for job in jobs.jobs_of(connection, run.id)}
        for finding in chosen:
            job = its_jobs[finding.suite, finding.environment]
            acceptance = Acceptance(finding.key, finding.rule, RunRef.of(run), run.branch, finding.tests, why, by, now)
            audits.add_acceptance(connection, job.series_id, acceptance)
            jobs.mark_for_audit(connection, job.id)
    refresh_audits(farm)
    return chosen


def waiver_scopes(findings: Sequence[Finding], replaced: Container[str] = ()) -> list[dict[str, object]]:
    """For each finding, the keys of a waiver that covers its tests and no others.

    `replaced` are the keys for which the user gives patterns of their own.
    """
    return [
        {
            "suite": finding.suite,
            "environment": finding.environment,
            "rule": finding.rule,
            "reason": _reason_pattern(finding),
            "tests": finding.tests,
            "literal": [key for key in _keys_with_stars(finding) if key not in replaced],
        }
        for finding in _settleable(findings)
    ]


def _keys_with_stars(finding: Finding) -> list[str]:
    names = {"suite": finding.suite, "environment": finding.environment, "tests": "".join(finding.tests)}
    return [key for key, name in names.items() if "*" in name]


def add_waivers(farm: Farm, waivers: list[Waiver]) -> Path:
    for waiver in waivers:
        _refuse_placeholder(waiver.why)
        if waiver.expires < datetime.now(UTC).date():
            raise BadInput(f"--expires {waiver.expires}: that day has passed; give a later one")
    path = waivers_path(farm.config.folder)
    append_entries(path, waivers)
    return path


def _reason_pattern(finding: Finding) -> str:
    """It has to match tomorrow's wording too."""
    shape = (without_numbers if rule_of(finding).about_failures else steady)(finding.reason)
    return f"{shape}*" if len(finding.reason) >= MAX_LENGTH else shape


def _settleable(findings: Sequence[Finding]) -> list[Finding]:
    """Where some of the tests are waived or known failures, the key stands for the others."""
    if any(finding.about_job for finding in findings):
        raise BadInput("an incomplete job can't be accepted or waived; fix its cause, then `farm resume` the run")
    open_problems = {finding.topic for finding in findings if not (finding.waived or finding.known)}
    return [it for it in findings if not (it.waived or it.known) or it.topic not in open_problems]
