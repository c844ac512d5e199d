import pytest

from orchestrator.audit.baselines import inheritance, memory
from orchestrator.audit.rules import KEEPING_RULES, RULES
from orchestrator.audit.rules.rule import Flag, KeepingRule
from orchestrator.model.baselines import Kept
from orchestrator.model.findings import Severity
from orchestrator.model.results import Outcome, Result
from tests.support.nights import Nights


@pytest.fixture
def nights(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    made = Nights(tmp_path)
    yield made
    made.farm.database.close()


def lasting(seconds):
    return Result("", Outcome.PASSED, duration=seconds)


class Shrunk(KeepingRule):
    """A rule that a later version might add: a test passes in less time than at its baseline."""

    name = baseline = "shrunk"

    def flags(self, case):
        for result, past in case.having(Outcome.PASSED):
            if self._is_shorter(past.kept.get(self.baseline), result):
                yield Flag(result.id, Severity.HIGH, "", past.kept[self.baseline].run)

    def headline(self, finding):
        return "It shrank"

    def remember(self, kept, result, subject):
        stands = result.outcome is not Outcome.PASSED or self._is_shorter(kept, result)
        return kept if stands else Kept(subject.run, result.duration)

    def _is_shorter(self, kept, result):
        return kept and kept.seen and result.duration < kept.seen


@pytest.fixture
def shrunk(monkeypatch):
    monkeypatch.setitem(RULES, Shrunk.name, Shrunk())
    for module in (inheritance, memory):
        monkeypatch.setattr(module, "KEEPING_RULES", [*KEEPING_RULES, Shrunk()])
