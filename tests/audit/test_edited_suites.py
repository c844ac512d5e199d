"""A generated suite is edited night after night, and each audit is checked against a model that knows the truth.

Whatever stopped running and wasn't deleted or settled is an open high finding, and nothing else is.
`FARM_EDIT_SEEDS=500` runs it for longer.
"""

import copy
import os
import random
from dataclasses import dataclass, field
from itertools import count

import pytest
import tomli_w

from orchestrator.model.job import Checkout
from orchestrator.service.findings.refresh import rebuild_audits
from orchestrator.service.findings.settlements import accept_findings
from orchestrator.store.lineage import referenced_runs

NIGHTS = 25
SEEDS = int(os.environ.get("FARM_EDIT_SEEDS", "4"))


@dataclass
class Function:
    number: int
    file: str
    name: str
    cases: list
    """[None] for a test without parameters."""
    owner: str = ""
    literal: int = 0
    has_axis: bool = False
    skipped: bool = False
    ignored: bool = False
    deleted: bool = False

    @property
    def is_collected(self):
        return not (self.deleted or self.ignored) and "/test_" in self.file and self.name.startswith("test")

    def ids(self):
        """The case behind each."""
        for case in self.cases:
            for axis in "ab" if self.has_axis else [None]:
                values = "-".join(str(value) for value in (case, axis) if value)
                yield "::".join(filter(None, [self.file, self.owner, self.name])) + (values and f"[{values}]"), case

    def code(self):
        marks = {
            f"parametrize('n', {self.cases})": self.cases != [None],
            "parametrize('d', 'ab')": self.has_axis,
            "skip": self.skipped,
        }
        lines = [f"@pytest.mark.{mark}" for mark, applies in marks.items() if applies]
        lines += [f"def {self.name}():", f"  it = make{self.number}({self.literal})", f"  assert it.is{self.number}"]
        return "\n".join([f"class {self.owner}:", *(f"  {line}" for line in lines)] if self.owner else lines) + "\n"


@dataclass
class Branch:
    name: str
    functions: list
    commits: tuple = ()
    owed: set = field(default_factory=set)
    """Pairs of a function's number and a case, which have passed and weren't accepted since."""
    undecided: set = field(default_factory=set)
    """Accepted on main after the fork, which settles it here only if it is the same finding."""
    last: tuple = ()

    def lost(self):
        alive = {it.number for it in self.functions if not it.deleted}
        return {pair for pair in self.owed - self.running() if pair[0] in alive}

    def running(self):
        return {(it.number, case) for it in self.functions if it.is_collected and not it.skipped for case in it.cases}


class World:
    def __init__(self, nights, seed):
        self.nights, self.chance, self.numbers = nights, random.Random(seed), count(1)
        self.behind = {}
        """The function's number and the case behind each id that was ever used."""
        self.waived, self.runs, self.log = set(), [], []
        self.main = Branch("main", [self.new_function(f"tests/test_{file}.py") for file in "aabbcc"])
        self.side = None

    def word(self):
        return "".join(self.chance.choices("abcdefghijklmnopqrs", k=8))

    def new_function(self, file):
        cases = self.chance.choice([[None], [1, 2, 3]])
        return Function(next(self.numbers), file, f"test_{self.word()}", cases)

    def edit(self, branch):
        chance = self.chance
        it = chance.choice(branch.functions)
        neighbours = [other for other in branch.functions if other.file == it.file and not other.deleted]
        file, name = f"tests/test_{self.word()}.py", f"test_{self.word()}"
        fewer = it.cases[:-1] or it.cases
        edits = {
            "rename": ([it], {"name": name}),
            "move": ([it], {"file": chance.choice(branch.functions).file}),
            "move into a class": ([it], {"owner": f"Test{self.word()}"}),
            "rename the file": (neighbours, {"file": file}),
            "split the file": (neighbours[::2], {"file": file}),
            "hide the file": (neighbours, {"file": chance.choice([file.replace("/test_", "/"), f"{self.word()}.off"])}),
            "hide": ([it], {"name": f"_{it.name}"}),
            "ignore": ([it], {"ignored": not it.ignored}),
            "skip": ([it], {"skipped": not it.skipped}),
            "edit": ([it], {"literal": next(self.numbers)}),
            "rewrite and skip": ([it], {"name": name, "literal": next(self.numbers), "skipped": True}),
            "move and lose a case": ([it], {"file": file, "cases": fewer}),
            "lose a case": ([it], {"cases": fewer}),
            "regain cases": ([it], {"cases": it.cases if it.cases == [None] else [1, 2, 3]}),
            "add an axis": ([it] if it.is_collected and not it.skipped else [], {"has_axis": True}),
            "repair": ([it], {"file": file, "name": name, "skipped": False, "ignored": False}),
            "delete": ([it], {"deleted": True}),
            "add": ([], {}),
        }
        kind = chance.choice(list(edits))
        if it.deleted:
            kind, edits["restore"] = "restore", ([it], {"deleted": False, "ignored": chance.random() < 0.5})
        if kind == "add":
            branch.functions.append(self.new_function(chance.choice([file, it.file])))
        for function in edits[kind][0]:
            vars(function).update(edits[kind][1])
        self.log.append(f"{branch.name}: {kind} {[function.number for function in edits[kind][0]]}")

    def night(self, branch):
        source, outcomes = {"tests/test_keep.py": "def test_keep(): pass"}, {"tests/test_keep.py::test_keep": "passed"}
        for it in branch.functions:
            if not it.deleted:
                source[it.file] = source.get(it.file, "") + it.code()
            for test, case in it.ids() if it.is_collected else ():
                outcomes[test], self.behind[test] = "skipped: later" if it.skipped else "passed", (it.number, case)
        branch.commits = (f"{next(self.numbers):012}", *branch.commits)
        run = self.nights.add(outcomes, branch=branch.name, source=source, git=Checkout(commits=branch.commits))
        self.runs.append(run)
        branch.owed |= branch.running()
        self.check(branch, run)

    def check(self, branch, run):
        high = [it for it in self.nights.audit(run).findings if it.severity == "high"]
        branch.last = run, high
        flagged = {self.behind[test] for it in high for test in it.tests}
        assert flagged - branch.undecided == branch.lost() - branch.undecided, "\n".join(self.log)
        assert all(it.waived == ((it.rule, test) in self.waived) for it in high for test in it.tests)

    def settle(self, branch):
        run, high = branch.last or (None, [])
        still_open = [it for it in high if not it.waived]
        if not still_open:
            return
        finding = self.chance.choice(still_open)
        if self.chance.random() < 0.3:
            self.waived |= {(finding.rule, test) for test in finding.tests}
            scope = {"suite": "sample", "why": "later", "expires": "2999-01-01"}
            waivers = [scope | {"rule": rule, "tests": [test]} for rule, test in sorted(self.waived)]
            self.nights.write_waivers(tomli_w.dumps({"waiver": waivers}))
        else:
            accept_findings(self.nights.farm, run, [finding], "meant", "tester")
            # A case with two ids is owed for as long as either is.
            others = {self.behind[test] for it in high if it is not finding for test in it.tests}
            accepted = {self.behind[test] for test in finding.tests}
            self.log.append(f"{branch.name}: accept {accepted}")
            branch.owed -= accepted - others
            if branch is self.main and self.side:
                self.side.undecided |= accepted
        self.check(branch, run)

    def prune(self):
        with self.nights.farm.database.read() as connection:
            spared = referenced_runs(connection)
        if self.side and not self.side.last:
            return
        for run in [run for run in self.runs if run.id not in spared]:
            self.nights.delete(run)
            self.runs.remove(run)
        rebuild_audits(self.nights.farm)
        self.log.append("prune")

    def step(self):
        if self.chance.random() < 0.12:
            self.side = copy.deepcopy(self.main)
            self.side.name, self.side.last = f"pull-{next(self.numbers)}", ()
            self.log.append(f"fork {self.side.name}")
        branch = self.chance.choice([self.main, self.side or self.main])
        if self.chance.random() < 0.9:
            self.edit(branch)
        self.night(branch)
        if self.chance.random() < 0.2:
            self.settle(branch)
        if self.chance.random() < 0.08:
            self.prune()


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.long
def test_exactly_what_stopped_running_is_high(nights, seed):
    world = World(nights, seed)
    world.night(world.main)
    for _ in range(NIGHTS):
        world.step()
