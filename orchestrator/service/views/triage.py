"""What people settle and do: the findings that an action picks, every waiver in one list, and the record of actions."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime

from orchestrator.audit.findings.waiver_file import Waiver
from orchestrator.audit.rules import RuleName
from orchestrator.model.activity import Activity
from orchestrator.model.errors import BadInput, NotFound
from orchestrator.model.findings import Finding, Problem
from orchestrator.service.farm import Farm
from orchestrator.service.findings.activity import Placed
from orchestrator.service.findings.audits import read_waivers
from orchestrator.service.findings.settlements import by_problem, maker_of
from orchestrator.service.views.parts import Paged, Paging, Searched, View, page_of
from orchestrator.service.views.problems import findings_in, named_by, problems_of, stamp_of, with_jobs
from orchestrator.service.views.scope import Scope
from orchestrator.store import activities

ON_A_PAGE = 50
PATTERNS_SHOWN = 3


class WaiversQuery(Searched):
    branch: str | None = None
    """Whose open findings `covers` counts. Default: main, or in a farm without it the newest run's."""


@dataclass(frozen=True)
class WaiverScope:
    """The keys of one entry that say what it is for."""

    number: int
    suite: str
    environment: str
    rule: RuleName | None
    reason: str
    tests: tuple[str, ...]
    """The first of its patterns."""
    more_tests: int
    when: dict[str, str]


@dataclass(frozen=True)
class ListedWaiver:
    """An entry of waivers.toml, or all the entries that one action made."""

    why: str
    owner: str | None
    expires: date
    days_left: int
    """0 on its last day, and negative once it has expired."""
    in_file: bool
    made: Activity | None
    """Null for an entry that was written or edited by hand."""
    scopes: list[WaiverScope]
    covers: int
    """How many tests it waives now."""
    problems: list[str]
    """The keys of those tests' problems."""


@dataclass(frozen=True)
class WaiversView(View):
    branch: str
    branches: list[str]
    waivers: list[ListedWaiver]
    """The first to expire comes first."""
    paging: Paging


@dataclass(frozen=True)
class ActivityView(View):
    activity: list[Activity]
    """Newest first."""
    paging: Paging


def chosen_findings(farm: Farm, picks: Sequence[str], scope: Scope) -> list[list[Placed]]:
    """By problem, what the pages show under these keys. A pick is a key, or `KEY:STAMP`."""
    if not picks:
        raise BadInput("choose at least one problem")
    scoped, every = findings_in(farm, scope)
    problems, chosen = problems_of(every), list[Problem]()
    for key, _, stamp in (pick.partition(":") for pick in dict.fromkeys(picks)):
        if not (named := named_by(problems, key)):
            where = f"in run {scoped.run.id}" if scoped.run else f"on {scoped.branch}"
            raise NotFound(f"no open finding {key!r:.80} {where}; it may have been settled or fixed meanwhile")
        # A list has a row for its open part and one for its waived part; its own page shows both.
        shown = [named, *([it] for it in problems if it.key == key)]
        if not (seen := next((it for it in shown if stamp in ("", stamp_of(it))), None)):
            raise BadInput(f"{key} has changed since its page was loaded, by a new run or a waiver; look at it again")
        chosen += seen
    once = {(it.key, it.waiver, it.known): (job, it) for job, it in with_jobs(chosen, every)}
    return by_problem(list(once.values()))


def waivers_view(farm: Farm, query: WaiversQuery) -> WaiversView:
    scoped, placed = findings_in(farm, Scope(branch=query.branch))
    covered: dict[int | None, list[Finding]] = defaultdict(list)
    for finding in (it for problem in problems_of(placed) for it in problem.findings):
        covered[finding.waiver].append(finding)
    groups: dict[object, tuple[Activity | None, dict[int, Waiver]]] = {}
    waivers = read_waivers(farm)
    with farm.database.read() as connection:
        for number, waiver in waivers.items():
            made = maker_of(connection, number, waiver)
            groups.setdefault(("activity", made.id) if made else number, (made, {}))[1][number] = waiver
    listed = [
        _listed(made, entries, [it for number in entries for it in covered[number]])
        for made, entries in groups.values()
        if any(query.finds(made.by if made else None, *_texts(it)) for it in entries.values())
    ]
    listed.sort(key=lambda it: it.expires)
    return WaiversView(scoped.branch, scoped.branches, *page_of(listed, query.page, ON_A_PAGE))


def activity_view(farm: Farm, query: Paged) -> ActivityView:
    with farm.database.read() as connection:
        found = activities.latest_activities(connection, ON_A_PAGE + 1, (query.page - 1) * ON_A_PAGE)
    return ActivityView(found[:ON_A_PAGE], Paging(query.page, ON_A_PAGE, more=len(found) > ON_A_PAGE))


def _texts(waiver: Waiver) -> list[str | None]:
    return [waiver.why, waiver.owner, waiver.suite, waiver.environment, waiver.rule, waiver.reason, *waiver.tests]


def _listed(made: Activity | None, entries: dict[int, Waiver], covered: list[Finding]) -> ListedWaiver:
    number, first = next(iter(entries.items()))
    return ListedWaiver(
        why=first.why,
        owner=first.owner,
        expires=first.expires,
        days_left=(first.expires - datetime.now(UTC).date()).days,
        in_file=number < activities.FIRST_STORED_WAIVER,
        made=made,
        scopes=[_scope(*it) for it in entries.items()],
        covers=len({(it.suite, test) for it in covered for test in it.tests}),
        problems=list(dict.fromkeys(it.problem for it in covered)),
    )


def _scope(number: int, it: Waiver) -> WaiverScope:
    shown = it.tests[:PATTERNS_SHOWN]
    return WaiverScope(
        number, it.suite, it.environment, it.rule, it.reason, shown, len(it.tests) - len(shown), dict(it.when)
    )
