"""Finds the checks that passed in no test of any environment, and says what kept each from running."""

from collections.abc import Sequence

from orchestrator.audit.context import Subject
from orchestrator.audit.outlines import Routine, Step
from orchestrator.model.audits import CheckCoverage, IdleCheck, IdleKind
from orchestrator.model.results import PASSING
from pytest_cuda_farm.outline import Check

_KINDS = list(IdleKind)


def check_coverage(subjects: Sequence[Subject]) -> CheckCoverage | None:
    recorded = [subject for subject in subjects if subject.outlines]
    if not recorded:
        return None
    passed = {id for subject in recorded for id in subject.code.hit}
    readings: dict[str, list[tuple[bool, IdleCheck]]] = {}
    for subject in recorded:
        traffic = _Traffic(subject)
        for routine in subject.code.entries.values():
            for check in routine.function.checks:
                its_readings = readings.setdefault(check.id, [])
                if check.id not in passed:
                    its_readings.append((routine in traffic.entered, traffic.reading(routine, check)))
    idle = [min(each, key=_doubt)[1] for each in readings.values() if each]
    return CheckCoverage(len(readings), sorted(idle, key=lambda it: (_KINDS.index(it.kind), it.file, it.line)))


def _doubt(reading: tuple[bool, IdleCheck]) -> tuple[bool, bool, int]:
    """A function that started in some test is known. Otherwise, one child process that may have run it decides."""
    entered, check = reading
    return not entered, check.kind is not IdleKind.UNKNOWN, _KINDS.index(check.kind)


class _Traffic:
    """Where one job's tests went, all taken together."""

    def __init__(self, subject: Subject) -> None:
        code = self._code = subject.code
        works = {it.work for it in subject.results.values() if it.work and it.outcome in PASSING}
        self._marks = {mark for work in works for mark in work.marks}
        self.entered = {code.entries[mark] for mark in self._marks if mark in code.entries}
        passing, with_children = set(self.entered), set[Routine]()
        others = {it for it in code.entries.values() if it.name.startswith("test") and not it.owner.startswith("test")}
        for result in subject.results.values():
            if passage := code.passage(result):
                started = {passage.test, *passage.entered}
                (passing if result.outcome in PASSING else others).update(started)
                with_children.update(started if passage.work.children and result.outcome in PASSING else ())
        self._by_passing = code.reach(sorted(passing, key=lambda it: (it.file, it.function.line)))
        self._by_children = code.reach(with_children)
        self._by_others = code.reach(others - self._by_passing.keys())
        self._files_with_children = {routine.file for routine in with_children}

    def reading(self, routine: Routine, check: Check) -> IdleCheck:
        function = routine.function
        why = self._way_round([*self._by_passing.get(routine, ()), Step(routine, check.line)])
        if routine in self.entered or any(it.id in self._code.shared for it in function.checks):
            kind = IdleKind.BYPASSED
        elif routine in self._by_children:
            kind, why = IdleKind.UNKNOWN, None
        elif function.entry in self._code.hit:
            kind, why = IdleKind.NOT_PASSED, None
        elif why:
            kind = IdleKind.BYPASSED
        elif routine in self._by_others:
            kind = IdleKind.NOT_PASSED
        else:
            # A child may be told its function by name, which no call shows.
            kind = IdleKind.UNKNOWN if routine.file in self._files_with_children else IdleKind.UNCALLED
        return IdleCheck(kind, routine.file, check.line, function.name, check.text, why)

    def _way_round(self, steps: Sequence[Step]) -> str | None:
        """In the last function on the way that started. A block that no test entered is surer than an exit."""
        for routine, line in reversed(steps):
            if routine in self.entered:
                around = (it for it in routine.function.branches if it.first <= line <= it.last)
                taken = [it for it in around if (it.id in self._marks) == it.when_hit]
                branch = min(taken, key=lambda it: (it.when_hit, it.first), default=None)
                return f"{branch.text} at {routine.file}:{branch.line}" if branch else None
        return None
