"""One job as the rules see it."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from orchestrator.audit.claims import judge
from orchestrator.audit.outlines import Code
from orchestrator.model.audits import Judgement
from orchestrator.model.baselines import Definitions, FlatFacts
from orchestrator.model.expectations import Skips
from orchestrator.model.facts import Facts
from orchestrator.model.findings import RunRef
from orchestrator.model.job import ACTIVE, Invocation, Status
from orchestrator.model.records import Job, Partner
from orchestrator.model.results import EXECUTED, Outcome, Result
from pytest_cuda_farm.nodeids import collector_hiding
from pytest_cuda_farm.outline import Outline, uncounted_kernels

NO_WORD = frozenset({Outcome.DESELECTED, Outcome.NOT_RUN})
# Not KeyError or IndexError: `os.environ[name]` and `devices[1]` are ordinary ways to ask what is there.
PROGRAMMING_ERRORS = frozenset(
    {
        "AttributeError",
        "IndentationError",
        "NameError",
        "RecursionError",
        "SyntaxError",
        "TabError",
        "TypeError",
        "UnboundLocalError",
        "ZeroDivisionError",
    }
)


@dataclass(frozen=True)
class Subject:
    run: RunRef
    branch: str
    job: Job
    results: dict[str, Result]
    facts: Facts = field(default_factory=lambda: Facts())
    flat_facts: FlatFacts = field(default_factory=dict)
    skips: Skips = field(default_factory=Skips)
    lock: str | None = None
    """A digest of its packages and tests. None for an import, whose code may have changed unseen."""
    setup: str | None = None
    """A digest of all that is known to bear on what its tests do. None where the code may have changed unseen."""
    definitions: Definitions | None = None
    withheld: frozenset[str] = frozenset()
    """Files and folders that git tracks and the checkout leaves out, named as in test ids."""
    outlines: dict[str, Outline] = field(default_factory=dict)
    """Of the suite's files that it imported, by file. Empty where work wasn't recorded."""
    disproved: bool = False
    """Its probe contradicted its mode or device, so its results say nothing about this environment."""
    invocation: Invocation = field(default_factory=Invocation)
    pyargs: bool = False
    """Its tests ship in a package, so their ids aren't paths."""
    stripped: bool = False
    """`--without` removed a package, so the tests that need it are meant to skip."""
    narrowed: bool = False
    """Its user chose tests, as with `-k`. The jobs of `farm check` count as full even so."""
    requirements: Callable[[], Sequence[str]] = tuple
    """What its user, its suite and its project ask to have installed. Finding out may mean reading the source."""
    variables: frozenset[str] = frozenset()
    """The names of those that its user or its suite sets."""
    partners: Sequence[Partner] = ()
    """The jobs with which it shared a GPU."""
    _judgements: dict[tuple[str, str | None], Judgement] = field(
        default_factory=dict, init=False, repr=False, compare=False
    )

    @property
    def is_full(self) -> bool:
        """Only then does an absent test mean anything."""
        return self.job.status is Status.COMPLETE and not self.job.partial

    @property
    def is_history(self) -> bool:
        return bool(self.results) and not self.disproved and self.job.status not in ACTIVE

    @cached_property
    def collectors(self) -> dict[str, Result]:
        return {test: result for test, result in self.results.items() if result.collector}

    @cached_property
    def executed(self) -> set[str]:
        return {test for test, result in self.results.items() if result.outcome in EXECUTED and not result.collector}

    @cached_property
    def code(self) -> Code:
        return Code(self.outlines, self.definitions, self.results.values())

    @cached_property
    def uncounted_kernels(self) -> set[str]:
        return uncounted_kernels(self.facts.get("env", {}))

    @cached_property
    def first_test(self) -> str | None:
        return min(
            (test for test, it in self.results.items() if it.outcome not in NO_WORD and not it.collector), default=None
        )

    def result_for(self, test: str) -> Result | None:
        """Its own, or under its id that of the module or class that hides it."""
        if result := self.results.get(test):
            return result
        collector = collector_hiding(test, self.collectors)
        return collector and collector._replace(id=test)

    def unfolded(self, known: Iterable[str]) -> dict[str, Result]:
        """The results, with each collector replaced by the known tests that it hides, if there are any."""
        results = dict(self.results)
        for test in known if self.collectors else ():
            if test not in self.results and (collector := collector_hiding(test, self.collectors)):
                results.pop(collector.id, None)
                results[test] = collector._replace(id=test)
        return results

    def judge(self, result: Result) -> Judgement:
        key = reason, condition = result.reason or "", result.work.condition if result.work else None
        if key not in self._judgements:
            self._judgements[key] = judge(reason, self.facts, self.skips, condition)
        return self._judgements[key]
