"""The JSON of explanations, challenges and removed packages."""

from collections.abc import Iterable, Sequence
from dataclasses import asdict

from orchestrator.investigate.removals import Removal
from orchestrator.model.challenges import Challenge, StaleSkip, Trial, TrialVerdict
from orchestrator.model.explanations import Explanation
from orchestrator.model.value import FORMAT_VERSION
from orchestrator.service.audit_documents import run_reference
from orchestrator.service.documents import Document


def explanation_document(explanation: Explanation) -> Document:
    job, skipped = explanation.job, explanation.skipped
    return {
        "format": FORMAT_VERSION,
        "id": explanation.id,
        "run": job.run_id,
        "suite": job.suite,
        "environment": job.environment.name,
        "reason": skipped.reason,
        "hidden_by": skipped.id if skipped.id != explanation.id else None,
        "outcome": explanation.rerun and explanation.rerun.outcome,
        "condition": explanation.condition,
        "source": list(map(asdict, explanation.source)),
        "handled": [
            asdict(each.handled) | {"at_import": each.at_import, "related": each.distance is not None}
            for each in explanation.caught
        ],
    }


def challenge_document(found: Sequence[Challenge]) -> Document:
    def listed(challenge: Challenge, parts: Iterable[Trial | StaleSkip]) -> list[Document]:
        return [asdict(part) | {"suite": challenge.suite, "environment": challenge.environment} for part in parts]

    return {
        "format": FORMAT_VERSION,
        "jobs": list(map(_challenged_job, found)),
        "stale": [skip for challenge in found for skip in listed(challenge, challenge.stale)],
        "tests": [trial for challenge in found for trial in listed(challenge, challenge.trials)],
    }


def _challenged_job(challenge: Challenge) -> Document:
    return {
        "suite": challenge.suite,
        "environment": challenge.environment,
        "run": run_reference(challenge.run),
        "challenged_at": challenge.at.isoformat(),
        "scratch_run": challenge.scratch_run,
        "counts": {verdict: challenge.count(verdict) for verdict in TrialVerdict},
        "problem": challenge.problem,
    }


def removal_document(removal: Removal) -> Document:
    return {
        "suite": removal.job.suite,
        "environment": removal.job.environment.name,
        "packages": list(removal.packages),
        "skipped": [result.id for result in removal.skipped],
        "broken": [result.id for result in removal.broken],
    }
