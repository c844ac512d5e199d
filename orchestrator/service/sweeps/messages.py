"""The words of a sweep's messages, as plain text."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime

from orchestrator.config.sweeps import Sweep
from orchestrator.environments.tools import complaint
from orchestrator.model.environment import short_names
from orchestrator.model.errors import FarmError
from orchestrator.model.findings import Problem
from orchestrator.model.job import Status
from orchestrator.model.records import Job, Run, tested_commits
from orchestrator.service.sweeps.cron import MAX_COUNTED, Missed, local_time
from orchestrator.store.sweeps import Announcement, Message

# Chat services cut a message at a few thousand characters.
MAX_ITEMS = 6
MAX_NAMED = 3
MAX_LINE_LENGTH = 400

_MENTION = re.compile(r"@(?=everyone|here|channel|all|room)|<(?=[@!#])")


@dataclass(frozen=True)
class Known:
    """Tests that a suite lists as known failures."""

    suite: str
    environment: str
    why: str
    passing: bool
    tests: tuple[str, ...]

    @property
    def key(self) -> str:
        return f"{'passing' if self.passing else 'failing'} {self.suite} in {self.environment}: {self.why}"


@dataclass(frozen=True)
class News:
    run: Run | None
    jobs: Sequence[Job] = ()
    problems: Sequence[Problem] = ()
    recoveries: Sequence[Announcement] = ()
    error: str = ""
    remarks: Sequence[str] = ()
    known: Sequence[Known] = ()
    accepted: Sequence[Announcement] = ()


def news_message(sweep: Sweep, news: News, dashboard: str | None) -> Message | None:
    """None where there is nothing to tell."""
    unfinished = [job for job in news.jobs if job.status is not Status.COMPLETE]
    names = short_names([job.environment for job in news.jobs])
    recoveries = list(_recovery_lines(news.recoveries, names))
    accepted = list(_recovery_lines(news.accepted, names))
    failing, passing = (list(_known_lines(news.known, names, passing=it)) for it in (False, True))
    headlines = [
        news.error and ("met an error" if news.run else "couldn't start"),
        _counted(len(news.problems), "new problem"),
        _counted(len(unfinished), "incomplete job"),
        f"{len(recoveries)} recovered" if recoveries else "",
        f"{len(accepted)} accepted" if accepted else "",
        _counted(len(failing), "known failure"),
        f"{_counted(len(passing), 'known failure')} now passing" if passing else "",
    ]
    if not any(headlines) and not news.remarks:
        return None
    # The link comes first, where no receiver cuts it off.
    paragraphs = [
        "\n".join(filter(None, [_pointer(news.run, dashboard), _tested(news.jobs)])),
        _plain(news.error),
        _section("New", [_problem_item(problem, names) for problem in news.problems]),
        _section("Incomplete", list(_unfinished_lines(unfinished, names))),
        _section("Recovered", recoveries),
        _section("Accepted", accepted),
        _section("Known failures", failing),
        _section("Known failures that pass now; remove them from the suite file", passing),
        _section("Follow-up", news.remarks),
    ]
    title = f"Sweep {sweep.name}: {', '.join(filter(None, headlines)) or 'follow-up'}"
    bad = news.error or news.problems or unfinished
    return Message("failure" if bad else "success", title, "\n\n".join(filter(None, paragraphs)))


def missed_message(sweep: Sweep, missed: Missed, caught_up: datetime | None, dashboard: str | None) -> Message:
    count = f"{'at least ' if missed.count == MAX_COUNTED else ''}{_counted(missed.count, 'slot')}"
    first, last = _when(sweep, missed.first), _when(sweep, missed.last)
    lines = [
        f"It didn't run {f'at {last}' if missed.count == 1 else f'from {first} to {last}'}.",
        "No scheduler was up, or the sweep was still busy with an earlier slot.",
        f"The slot of {_when(sweep, caught_up)} is starting now." if caught_up else "",
        dashboard,
    ]
    return Message("warning", f"Sweep {sweep.name}: missed {count}", "\n".join(filter(None, lines)))


def settings_message(error: str) -> Message:
    body = f"{_plain(error)}\n\nSweeps go on with the last good settings, but the server won't start again like this."
    return Message("warning", "The farm's settings can't be read", body)


def describe(error: Exception) -> str:
    return complaint(error if isinstance(error, FarmError | OSError) else f"{type(error).__name__}: {error}")


def _some_of(names: Sequence[str]) -> str:
    more = len(names) - MAX_NAMED
    return ", ".join(names[:MAX_NAMED]) + (f" and {more} more" if more > 0 else "")


def _pointer(run: Run | None, dashboard: str | None) -> str:
    if run is None:
        return dashboard or ""
    where = f"{dashboard}/runs/{run.id}" if dashboard else f"farm audit {run.id}"
    return f"{_plain(f'R{run.title[1:]} on {run.branch}')}: {where}"


def _tested(jobs: Sequence[Job]) -> str:
    tested = [
        f"{', '.join(dict.fromkeys(job.suite for job in jobs if job.origin.title == it.title))} at {it.description}"
        for it in tested_commits(jobs)
    ]
    return _plain(f"Tested {_some_of(tested)}") if tested else ""


def _problem_line(problem: Problem, names: Mapping[str, str]) -> str:
    lead, where = problem.lead, _some_of([names[environment] for environment in problem.environments])
    caught = "".join(f" (caught {handled.type}: {handled.message})" for handled in problem.handled[:1])
    return f"{lead.severity} {problem.key}, {' and '.join(problem.suites)} in {where}: {problem.summary}{caught}"


def _problem_item(problem: Problem, names: Mapping[str, str]) -> list[str]:
    return [_problem_line(problem, names), "; ".join(f"{label}: {text}" for label, text in problem.pointers)]


def _recovery_lines(recoveries: Sequence[Announcement], names: Mapping[str, str]) -> Iterator[str]:
    by_problem: dict[str, list[Announcement]] = defaultdict(list)
    for recovery in recoveries:
        by_problem[recovery.key.partition("-")[0] if recovery.environment else recovery.key].append(recovery)
    for key, alike in by_problem.items():
        where = _some_of(sorted({names[each.environment] for each in alike if each.environment}))
        yield f"{key}, {alike[0].suite} in {where}: {alike[0].recovery}" if where else alike[0].recovery


def _known_lines(known: Sequence[Known], names: Mapping[str, str], *, passing: bool) -> Iterator[str]:
    alike: dict[tuple[str, str], list[Known]] = defaultdict(list)
    for each in known:
        if each.passing is passing:
            alike[each.suite, each.why].append(each)
    for (suite, why), found in alike.items():
        where = _some_of(sorted({names[each.environment] for each in found}))
        yield f"{suite} in {where}: {why} ({_some_of(sorted({test for each in found for test in each.tests}))})"


def _unfinished_lines(unfinished: Sequence[Job], names: Mapping[str, str]) -> Iterator[str]:
    alike: dict[tuple[Status, str], list[str]] = defaultdict(list)
    for job in unfinished:
        alike[job.status, job.detail].append(f"{job.suite} in {names[job.environment.name]}")
    for (status, detail), which in alike.items():
        yield f"{_some_of(which)}, {status}: {detail}"


def _section(heading: str, items: Sequence[str | list[str]]) -> str:
    """An item may have several lines."""
    listed = ([item] if isinstance(item, str) else filter(None, item) for item in items[:MAX_ITEMS])
    lines = ["- " + "\n  ".join(map(_plain, item)) for item in listed]
    if (more := len(items) - MAX_ITEMS) > 0:
        lines.append(f"- and {more} more")
    return "\n".join([f"{heading}:", *lines]) if lines else ""


def _plain(text: str) -> str:
    """One line that can't drive a terminal or, thanks to a space without width, call a whole channel."""
    line = "".join(filter(str.isprintable, " ".join(text.split())))
    line = line if len(line) <= MAX_LINE_LENGTH else f"{line[: MAX_LINE_LENGTH - 3]}..."
    return _MENTION.sub("\\g<0>\u200b", line)


def _counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' if count > 1 else ''}" if count else ""


def _when(sweep: Sweep, slot: datetime) -> str:
    return f"{local_time(sweep, slot):%Y-%m-%d %H:%M %Z}"
