"""The refusal that a neighbouring report can excuse."""

from orchestrator.model.errors import BadInput


class NotAReport(BadInput):
    """A sound file that doesn't list pytest's tests. Refused alone, passed over beside a report."""
