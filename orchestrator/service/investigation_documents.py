"""The JSON of explanations and challenges."""

from dataclasses import asdict

from orchestrator.model.explanations import Explanation
from orchestrator.model.value import FORMAT_VERSION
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
