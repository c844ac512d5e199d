"""Folds findings that share a cause into one problem. A false fold hides a second cause, so each needs evidence."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace

from orchestrator.audit.context import PROGRAMMING_ERRORS
from orchestrator.audit.facts import PACKAGES
from orchestrator.audit.keys import folded_key, without_numbers
from orchestrator.model.findings import CauseKind, CulpritKind, Difference, Finding, Handled, Severity, SharedCause
from pytest_cuda_farm.nodeids import file_of

MAX_VALUE_LENGTH = 60

_VARIABLES = "env."
_CHANGEABLE = (PACKAGES, "conda.", _VARIABLES)
_QUOTED = re.compile(r"""(?<!\w)'[^']*'|"[^"]*\"""")
_KINDS = list(CauseKind)


@dataclass(frozen=True)
class _Tie:
    """What links a finding to a cause. Findings with equal ties share it."""

    kind: CauseKind
    name: str
    particulars: tuple[object, ...] = ()
    text: str = field(default="", compare=False)


@dataclass(eq=False)
class _Group:
    members: list[int]
    topics: set[str]
    culprits: set[_Tie]
    changes: set[str]

    def admits(self, other: "_Group", by: CauseKind) -> bool:
        if len(self.culprits | other.culprits) > 1:
            return False
        if by in (CauseKind.CULPRIT, CauseKind.EXCEPTION) or len(self.topics | other.topics) == 1:
            return True
        # A common reason, such as "not collected", mustn't chain two changes together.
        return not (self.changes and other.changes) or self.changes == other.changes


def with_problems(findings: Sequence[Finding]) -> list[Finding]:
    """The same findings, each with its problem and that problem's cause. Give the gravest first."""
    ties = [list(_ties(finding)) for finding in findings]
    of_topic: dict[tuple[str, bool], set[int]] = defaultdict(set)
    for index, finding in enumerate(findings):
        of_topic[finding.topic, finding.waived].add(index)
    labelled = list(findings)
    for members in _grouped(findings, ties):
        lead = findings[members[0]]
        is_a_topic = of_topic[lead.topic, lead.waived] == set(members)
        key = None if is_a_topic else folded_key([findings[it].key for it in members], waived=lead.waived)
        cause = _cause([ties[it] for it in members if findings[it].severity is lead.severity])
        for index in members:
            if (findings[index].folded_into, findings[index].cause) != (key, cause):
                labelled[index] = replace(findings[index], folded_into=key, cause=cause)
    return labelled


def _grouped(findings: Sequence[Finding], ties: Sequence[Sequence[_Tie]]) -> list[list[int]]:
    """The surest links are made first, since a link may rule out a later one."""
    groups = [
        _Group(
            [index],
            {finding.topic},
            {tie for tie in its if tie.kind is CauseKind.CULPRIT},
            {tie.name for tie in its if tie.kind is CauseKind.CHANGE},
        )
        for index, (finding, its) in enumerate(zip(findings, ties, strict=True))
    ]
    links: dict[tuple[int, CauseKind, object], list[int]] = defaultdict(list)
    for index, finding in enumerate(findings):
        links[0, CauseKind.REASON, (finding.waived, finding.topic, finding.environment)].append(index)
        for tie in ties[index]:
            links[1 + _KINDS.index(tie.kind), tie.kind, (finding.waived, finding.severity, tie)].append(index)
        links[len(_KINDS), CauseKind.REASON, (finding.waived, finding.topic)].append(index)
    for (_, kind, _), linked in sorted(links.items(), key=lambda link: link[0][0]):
        apart: list[_Group] = []
        for group in dict.fromkeys(groups[index] for index in linked):
            if (home := next((it for it in apart if it.admits(group, kind)), None)) is None:
                apart.append(group)
                continue
            home.members += group.members
            home.topics |= group.topics
            home.culprits |= group.culprits
            home.changes |= group.changes
            for index in group.members:
                groups[index] = home
    return [sorted(group.members) for group in dict.fromkeys(groups)]


def _cause(ties: Sequence[Sequence[_Tie]]) -> SharedCause | None:
    """From the ties of a problem's gravest findings. It says so where only some of them bear it out."""
    counts = {tie: sum(tie in its for its in ties) for tie in dict.fromkeys(tie for its in ties for tie in its)}
    if not counts:
        return None
    best = min(counts, key=lambda tie: (tie.kind is not CauseKind.CULPRIT, -counts[tie], _KINDS.index(tie.kind)))
    if counts[best] < len(ties):
        return SharedCause(best.kind, f"{best.text} (for {counts[best]} of {len(ties)} findings)")
    return SharedCause(best.kind, "; ".join(tie.text for tie in ties[0] if counts[tie] == len(ties)))


def _ties(finding: Finding) -> Iterator[_Tie]:
    evidence = finding.evidence
    if finding.about_job or finding.known:
        return
    if evidence.culprits:
        named = sorted((it.kind, it.name or "", it.bad or "") for it in evidence.culprits)
        yield _Tie(CauseKind.CULPRIT, "", tuple(named), " with ".join(it.title for it in evidence.culprits))
    if finding.severity is Severity.HIGH and (change := _change(finding)):
        yield change
    if (raised := _exception(finding)) and raised.file and raised.line:
        # An import's place is the same whichever module is missing.
        is_import = raised.type in ("ImportError", "ModuleNotFoundError", "KeyError")
        message = raised.message.partition("\n")[0]
        gist = message if is_import else _QUOTED.sub("*", without_numbers(message))
        place = f"{raised.file}:{raised.line}"
        yield _Tie(CauseKind.EXCEPTION, raised.type, (place, gist), f"{raised.type} at {place}")


def _exception(finding: Finding) -> Handled | None:
    if raised := finding.evidence.raised:
        # A library's or a helper's assertion serves any number of unrelated checks.
        is_check = raised.type.endswith("AssertionError") or raised.type == "Failed"
        return None if is_check and raised.file != file_of(finding.tests[0]) else raised
    # Of what was merely caught on the way, much is routine and common to the whole suite.
    bugs = {it for it in finding.evidence.handled if it.type in PROGRAMMING_ERRORS}
    return bugs.pop() if len(bugs) == 1 else None


def _change(finding: Finding) -> _Tie | None:
    """A changed package or variable that the evidence ties to the finding."""
    evidence = finding.evidence
    # How a library was found follows from the other facts, and conda's packages are listed twice.
    changes = {_name(it): it for it in reversed(evidence.differences) if not it.fact.endswith(".found_via")}
    suspects = [it for it in changes.values() if it.fact.startswith(_CHANGEABLE)]
    if evidence.culprits or evidence.bisection:
        proved = [it.name for it in evidence.culprits if it.kind is not CulpritKind.COMMIT]
        suspects, why = [it for it in suspects if [_name(it)] == proved and len(evidence.culprits) == 1], "bisected"
    elif evidence.oldest_baseline_run:
        return None
    elif len(changes) == 1:
        why = "the only recorded change"
    else:
        suspects, why = [it for it in suspects if _is_named(it, finding)], "named by the reason or the exception"
    if len(suspects) != 1:
        return None
    change = suspects[0]
    before, after = ("absent" if it is None else it[:MAX_VALUE_LENGTH] for it in (change.before, change.after))
    text = f"{_name(change)} {before} -> {after}, {why}"
    return _Tie(CauseKind.CHANGE, _name(change), (change.before, change.after), text)


def _name(change: Difference) -> str:
    return change.fact.partition(".")[2] if change.fact.startswith(_CHANGEABLE) else change.fact


def _is_named(change: Difference, finding: Finding) -> bool:
    name, raised = re.escape(_name(change)), _exception(finding)
    words = "\n".join([finding.reason, *([raised.message] if raised else [])])
    if change.fact.startswith(_VARIABLES):
        return bool(re.search(rf"(?<!\w){name}(?!\w)", words))
    # The distribution cuda-core is imported as cuda.core, and lies in cuda/core.
    spelt = name.replace(r"\-", "[-_./]")
    is_elsewhere = raised and raised.file and raised.file != file_of(finding.tests[0])
    in_place = raised and is_elsewhere and re.search(rf"(?:^|-packages/){spelt}(?:/|\.py$)", str(raised.file), re.I)
    return bool(in_place or re.search(rf"(?<![\w/.-]){spelt}(?![\w/-])", words, re.I))
