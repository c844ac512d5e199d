"""The two ways in which a person settles a finding: accepting it for good, or waiving it for a while."""

from collections.abc import Container, Sequence
from datetime import UTC, datetime
from pathlib import Path

from orchestrator.audit.findings.waiver_file import Waiver, append_waivers, waivers_path
from orchestrator.audit.keys import MAX_LENGTH, steady, without_numbers
from orchestrator.audit.rules import rule_of
from orchestrator.ingest.text import storable
from orchestrator.model.baselines import Acceptance
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.findings import Finding, RunRef
from orchestrator.model.records import Run
from orchestrator.service.farm import Farm
from orchestrator.service.findings.audits import audit_run
from orchestrator.service.findings.refresh import refresh_audits
from orchestrator.store import audits, jobs, runs

RUNS_SEARCHED = 50
MAX_WHY_LENGTH = 2000


def find_findings(farm: Farm, keys: Sequence[str], run: Run | None = None) -> tuple[Run, list[Finding]]:
    """By the keys of findings or of problems. Without a run, from the newest run that has them all."""
    with farm.database.read() as connection:
        candidates = [run] if run else runs.list_runs(connection, limit=RUNS_SEARCHED)
    missing = set(keys)
    for candidate in candidates:
        findings = audit_run(farm, candidate).findings
        named = {key: [finding for finding in findings if key in (finding.key, finding.problem)] for key in keys}
        if all(named.values()):
            return candidate, [finding for finding in findings if finding.key in keys or finding.problem in keys]
        missing -= {key for key, found in named.items() if found}
    where = run.title if run else f"any one of the last {RUNS_SEARCHED} runs"
    raise NotFound(f"no open finding {', '.join(sorted(missing or keys))} in {where}; `farm audit` shows the keys")


def accept_findings(farm: Farm, run: Run, findings: Sequence[Finding], why: str, by: str) -> list[Finding]:
    """Records that these changes were meant, from this run on. Returns those that it settled."""
    if not why.strip() or len(why) > MAX_WHY_LENGTH or storable(why) != why:
        raise BadInput(f"--why: say why the change was meant, in up to {MAX_WHY_LENGTH:,} characters of UTF-8 text")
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
        if waiver.expires < datetime.now(UTC).date():
            raise BadInput(f"--expires {waiver.expires}: that day has passed; give a later one")
    path = waivers_path(farm.config.folder)
    append_waivers(path, waivers)
    return path


def _reason_pattern(finding: Finding) -> str:
    """It has to match tomorrow's wording too."""
    shape = (without_numbers if rule_of(finding).about_failures else steady)(finding.reason)
    return f"{shape}*" if len(finding.reason) >= MAX_LENGTH else shape


def _settleable(findings: Sequence[Finding]) -> list[Finding]:
    """Where some of the tests are waived or known failures, the key stands for the others."""
    if any(finding.about_job for finding in findings):
        raise BadInput("an incomplete job can't be accepted or waived; fix its cause, then `farm resume` the run")
    open_problems = {finding.problem for finding in findings if not (finding.waived or finding.known)}
    return [it for it in findings if not (it.waived or it.known) or it.problem not in open_problems]
