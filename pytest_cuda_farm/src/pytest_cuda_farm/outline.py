"""The outline of a suite's file, with its checks and branches, and the work that one test did in those files.

An id is made from the file, the function and the content, so it outlives edits elsewhere in the file.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

UNCOUNTED = "FARM_UNCOUNTED_KERNELS"
"""Names the kernels that a library launches once a process, in whichever test happens to be first."""


def uncounted_kernels(env: Mapping[str, str | None]) -> set[str]:
    return set((env.get(UNCOUNTED) or "").replace(",", " ").split())


@dataclass
class Check:
    id: str
    line: int
    text: str
    twins: int = 1
    """How many checks of its function have this text. Their ids differ only by their order."""


@dataclass
class Branch:
    """A way round the lines `first` to `last`."""

    id: str
    line: int
    text: str
    """What happened where they were gone round: "`if ready()` was false"."""
    first: int
    last: int
    when_hit: bool = False
    """True for an exit or a handler, which goes round them if it is taken. False for a block, if it isn't."""
    by_chance: bool = False
    """Its condition depends on random numbers or the clock."""
    kind: str = ""
    """Of a block: `for`, `while`, `if`, `case` or `except`."""


@dataclass
class Function:
    name: str
    """With its classes and enclosing functions: `TestA.test_b.inner`."""
    line: int
    end: int
    entry: str | None = None
    """The id that is hit when it starts, if it has checks or branches."""
    once: bool = False
    """It is cached or sets a global, so its body may run in only one test of a process."""
    checks: list[Check] = field(default_factory=list)
    branches: list[Branch] = field(default_factory=list)
    uses: dict[str, int] = field(default_factory=dict)
    """The last part of each name that it calls, passes on or takes as a fixture, with the first line that does."""


@dataclass
class Stray:
    """A function that is written as a test, and that pytest won't collect unless another file takes it up."""

    name: str
    line: int
    kind: str
    """`shadowed`, `class`, `constructor`, `nested`, `unreached` or `file`."""
    cause: int
    """The line of the namesake, class, constructor, enclosing function or condition."""
    owner: str | None = None
    """The class through which another file could take it up."""


@dataclass
class Outline:
    file: str
    functions: list[Function] = field(default_factory=list)
    """In the order of the source, without kernels."""
    classes: dict[str, list[str]] = field(default_factory=dict)
    """The last part of each base's name, by class."""
    imports: list[str] = field(default_factory=list)
    """The last part of each module and name that it imports."""
    strays: list[Stray] = field(default_factory=list)
    """Empty for a file outside the paths that pytest was to search."""


@dataclass(frozen=True)
class Caught:
    """An exception that the suite's own code caught."""

    type: str
    message: str
    file: str
    line: int
    """The last line of the suite's code that it passed through."""


@dataclass(frozen=True)
class SkippedSubtest:
    id: str
    """A digest of its message and parameters."""
    reason: str | None = None
    location: str | None = None
    cause: tuple[str, str, str | None] | None = None


@dataclass(frozen=True)
class Subtests:
    """The numbers are whole, and the lists may be cut short. An xfailed subtest counts as skipped."""

    ran: int
    skipped: int
    ran_ids: tuple[str, ...] = ()
    skips: tuple[SkippedSubtest, ...] = ()


@dataclass(frozen=True)
class Work:
    function: str | None = None
    """`file::name` of the test's own function in the outlines. None where its checks weren't recorded."""
    marks: tuple[str, ...] = ()
    """The ids of the checks that passed, the functions that started and the branches that were hit."""
    checks: int = 0
    """How many of the marks are checks."""
    shared: tuple[str, ...] = ()
    """Checks that passed at import or in fixtures of a wider scope. They fall to whichever test is first or last."""
    caught: tuple[Caught, ...] = ()
    caught_before: tuple[Caught, ...] = ()
    """At import, in a wider fixture or in a cached function, by its file or one that this imports."""
    launches: int | None = None
    """None where CUPTI is missing or taken."""
    kernels: tuple[str, ...] = ()
    children: bool = False
    """It had child processes, so it may have done more than this."""
    subtests: Subtests | None = None
    condition: str | None = None
    """Of a skipped test, the source text of what led to the skip."""

    @property
    def all_checks(self) -> int | None:
        return None if self.function is None or self.children else self.checks

    @property
    def all_launches(self) -> int | None:
        return None if self.children else self.launches
