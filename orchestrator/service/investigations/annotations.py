"""Puts an audit's findings on the lines of a checkout, for the CI formats."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from orchestrator.environments.sources.git import ask, checkout_of
from orchestrator.investigate.annotations import Change
from orchestrator.model.audits import Audit
from orchestrator.model.findings import Finding
from orchestrator.service.farm import Farm
from orchestrator.store import jobs

Folders = Mapping[tuple[str, str], Sequence[Path]]
"""Where pytest may have started, the likeliest first, by suite and environment."""


def annotated(audit: Audit, root: Path, folders: Folders, commit: str | None = None) -> Audit:
    """Each location starts at `root`. Without `commit`, a finding's change is that since its baseline's revision."""
    change_since = cache(partial(Change, root))
    verified = cache(partial(ask, root, "rev-parse", "--verify", "--quiet", "--end-of-options"))

    def placed(finding: Finding) -> Finding:
        change = change_since(commit or verified(f"{_baseline_revision(finding)}^{{commit}}"))
        place = change.place_of(finding, folders.get((finding.suite, finding.environment), ()))
        location = f"{place.file}:{place.line}" if place else finding.evidence.location
        return replace(finding, evidence=replace(finding.evidence, location=location))

    return replace(audit, findings=[finding if finding.about_job else placed(finding) for finding in audit.findings])


def annotated_here(farm: Farm, audit: Audit, here: Path) -> Audit:
    """As it is outside a checkout. Raises `Unavailable` where git refuses the one around `here`."""
    if not (root := checkout_of(here)):
        return audit
    folders = {}
    with farm.database.read() as connection:
        for job in (audited.job for audited in audit.jobs):
            table = (spec := jobs.spec_of(connection, job.id)) and spec.suite.source
            own = [(table.path or root) / table.subdir] if table else []
            folders[job.suite, job.environment.name] = [*own, here.resolve()]
    return annotated(audit, root, folders)


def _baseline_revision(finding: Finding) -> str:
    """Where the revision is the same, what changed hasn't been committed."""
    return next((it.before for it in finding.evidence.differences if it.fact == "revision" and it.before), "HEAD")
