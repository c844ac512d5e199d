"""Reads a `pytest -v` log into results, and checks them against pytest's closing counts."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from orchestrator.ingest.formats import longrepr
from orchestrator.ingest.formats.longrepr import reason_text
from orchestrator.ingest.formats.verbose_log import lines
from orchestrator.ingest.formats.verbose_log.lines import FAILED_IN_THREADS, Event, Progress, SkipGroup, read_progress
from orchestrator.ingest.formats.verbose_log.sessions import HEADER, PROGRESS, SUMMARY, Session, sessions
from orchestrator.ingest.formats.verbose_log.skips import skip_results, whole_remark
from orchestrator.ingest.merge import hidden_skip_notes, merge_results
from orchestrator.ingest.text import NotAReport
from orchestrator.model.errors import BadInput
from orchestrator.model.results import EXECUTED, FAILING, PASSING, Account, Outcome, Result
from pytest_cuda_farm.nodeids import collectors_over, file_of

_TITLE_PREFIX = re.compile(r"(?:ERROR|XFAIL) at (?:setup|call|teardown) of ")
_SUBTEST_TITLE = re.compile(r" [(\[]")
_COLLECTING = "ERROR collecting "
_TEST_MODULE = re.compile(r"(?:^|/)test_[^/]*\.py$|_test\.py$")
_SECTION_OF = {"FAILED": "FAILURES", "ERROR": "ERRORS", "XFAIL": "XFAILURES", FAILED_IN_THREADS: "ERRORS"}
_CALL = "ERROR at call of "
_WORD_OF = {
    "passed": "PASSED",
    "failed": "FAILED",
    "skipped": "SKIPPED",
    "xfailed": "XFAIL",
    "xpassed": "XPASS",
    "error": "ERROR",
    "errors": "ERROR",
}
_INTERRUPTIONS = ("Interrupted", "KeyboardInterrupt", "_pytest.outcomes.Exit")
_WORKERS_DISAGREE = re.compile(
    r"_++ ERROR collecting gw\d++ _++|ERROR gw\d++(?: - .*)?|Different tests were collected .*"
)
_NOT_VERBOSE = "pytest didn't name its tests in this log; run it with -v -rfExXs, or import its JUnit XML"


class SessionReader:
    def __init__(self, session: Session, progress: Progress) -> None:
        self._events, self._root = progress.events, progress.root
        self._crashed = progress.crashed
        self._tests = {event.test for event in progress.events}
        self._entries = lines.entries(session.sections[SUMMARY])
        self._messages: dict[tuple[str, str], str] = {}
        for entry in self._entries:
            if found := lines.test_and_message(entry, self._tests):
                self._messages.setdefault((found[0], entry.word), found[1])
        self._titled: dict[str, defaultdict[str, list[str]]] = {}
        for word, section in _SECTION_OF.items():
            self._titled[word] = defaultdict(list)
            for title, traceback in lines.tracebacks(session.sections[section]):
                if title.startswith(_CALL) != (word == FAILED_IN_THREADS):
                    continue
                self._titled[word][_TITLE_PREFIX.sub("", title)].append(longrepr.without_worker_line(traceback))

    def results(self) -> list[Result]:
        verdicts = [*self._passes(), *self._failures(), *self._skips(), *self._failed_subtests()]
        collectors = [*self._collection_errors(), *self._unfolded_collection_skips()]
        by_test = {result.id: result for result in merge_results(verdicts, collectors)}
        in_order = {event.test: by_test[event.test] for event in self._events if event.test in by_test}
        return list((in_order | by_test).values())

    def _passes(self) -> Iterator[Result]:
        for event in self._events:
            if event.word == "PASSED":
                yield Result(event.test, Outcome.PASSED)
            elif event.word == "XPASS":
                yield Result(event.test, Outcome.XPASSED, self._xfail_reason(event))

    def _xfail_reason(self, event: Event) -> str | None:
        return longrepr.xfail_reason(self._messages.get((event.test, event.word)) or whole_remark(event.remark) or "")

    def _failures(self) -> Iterator[Result]:
        for word in _SECTION_OF:
            for event, traceback in self._with_tracebacks(word):
                if word == "XFAIL":
                    location = longrepr.last_place(traceback, self._root)
                    yield longrepr.xfailure(event.test, self._xfail_reason(event), None, traceback, location)
                else:
                    yield self._failure(event.test, word, traceback)

    def _with_tracebacks(self, word: str) -> Iterator[tuple[Event, str]]:
        """A title omits the file. Tests with one title have their tracebacks in the order in which they ended."""
        by_title = defaultdict(list)
        for event in self._events:
            if event.word == word:
                by_title[lines.title_of(event.test)].append(event)
        for title, events in by_title.items():
            tracebacks = self._titled[word].pop(title, [])
            yield from zip(events, tracebacks if len(tracebacks) == len(events) else [""] * len(events), strict=True)

    def _failure(self, test: str, word: str, traceback: str) -> Result:
        message = longrepr.last_exception(traceback) or self._messages.get((test, word))
        outcome = Outcome.ERROR if word == "ERROR" else Outcome.FAILED
        result = longrepr.failure(test, outcome, message, traceback, longrepr.last_place(traceback, self._root))
        return Result(test, Outcome.CRASHED, longrepr.CRASH_REASON) if test in self._crashed else result

    def _failed_subtests(self) -> Iterator[Result]:
        """Output capture can swallow a subtest's progress line; its traceback or summary entry tells as well."""
        for title, tracebacks in self._titled["FAILED"].items():
            if (found := _SUBTEST_TITLE.search(title)) and (test := self._by_unique_title.get(title[: found.start()])):
                yield self._failure(test, "FAILED", tracebacks[0])
        for test, word in [*self._messages, *((event.test, event.word) for event in self._events)]:
            if word.startswith("SUBFAIL"):
                yield self._failure(test, word, "")

    @cached_property
    def _by_unique_title(self) -> dict[str, str]:
        titles = Counter(map(lines.title_of, self._tests))
        return {title: test for test in self._tests if titles[title := lines.title_of(test)] == 1}

    def _collection_errors(self) -> Iterator[Result]:
        """The title gives only the file of a class that failed; the summary gives the class."""
        named: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for entry in self._entries:
            if entry.word == "ERROR" and not lines.test_and_message(entry, self._tests):
                collector, _, message = entry.text.partition("\n")[0].partition(" - ")
                named[file_of(collector)][collector or "."] = message
        for title, tracebacks in self._titled["ERROR"].items():
            if title.startswith(_COLLECTING):
                file = title.removeprefix(_COLLECTING).replace("test session", ".")
                collectors = named.pop(file, None) or {_collector_in(file, text): "" for text in tracebacks}
                for collector, message in collectors.items():
                    yield self._collection_error(collector, message, tracebacks[0] if len(collectors) == 1 else "")
        for collectors in named.values():
            yield from (self._collection_error(collector, message, "") for collector, message in collectors.items())

    def _collection_error(self, collector: str, message: str, traceback: str) -> Result:
        location = longrepr.last_place(traceback, self._root)
        error = longrepr.failure(collector, Outcome.ERROR, None if traceback else message, traceback, location)
        return error._replace(collector=True)

    def _unfolded_collection_skips(self) -> Iterator[Result]:
        for entry in self._entries:
            is_unfolded = entry.word == "SKIPPED" and not entry.text.startswith("[")
            if is_unfolded and not lines.test_and_message(entry, self._tests):
                collector, separator, reason = entry.text.partition(" - ")
                if separator and "\n" not in collector:
                    yield Result(collector, Outcome.SKIPPED, longrepr.skip_reason(reason), collector=True)

    def _skips(self) -> Iterator[Result]:
        events = [event for event in self._events if "SKIP" in event.word]
        files = {file_of(test).replace("\\", "/") for test in self._tests}
        groups = _with_files_as_in_ids(list(filter(None, map(lines.skip_group, self._entries))), files)
        # Collection comes first, so skipped modules head the list. They have no progress lines.
        unseen, modules = sum(group.size for group in groups) - len(events), 0
        for group in groups:
            if not 0 < group.size <= unseen or group.file in files:
                break
            unseen, modules = unseen - group.size, modules + 1
            if _TEST_MODULE.search(group.file):
                reason, location = longrepr.skip_reason(group.reason), longrepr.place(group.file, group.line, "")
                yield Result(group.file, Outcome.SKIPPED, reason, location=location, collector=True)
        for event, result in zip(events, skip_results(events, groups[modules:], files), strict=True):
            if event.word == "SKIPPED":
                unfolded = self._messages.get((event.test, event.word))
                yield result._replace(reason=longrepr.skip_reason(unfolded)) if unfolded else result


def _collector_in(file: str, traceback: str) -> str:
    """A faulty `parametrize` is reported as `file::Class::test: message`, and fails the class."""
    address = traceback.removeprefix("In ").partition(": ")[0]
    return address.rpartition("::")[0] if address.startswith(file + "::") and "\n" not in address else file


def _with_files_as_in_ids(groups: list[SkipGroup], files: set[str]) -> list[SkipGroup]:
    """Under --pyargs the summary gives the way to the installed package, and ids don't."""
    folders = {posixpath.dirname(file) for file in files} - {""}
    for path in dict.fromkeys(group.file for group in groups if "-packages/" in group.file):
        if path in files:
            break
        for slash in re.finditer("/", path):
            package, rest = path[: slash.end()], path[slash.end() :]
            if rest in files or posixpath.dirname(rest) in folders:
                return [group._replace(file=group.file.removeprefix(package)) for group in groups]
    return groups


def recognises(text: str) -> bool:
    return HEADER in text


def read(text: str) -> Account:
    results: list[Result] = []
    problems: list[str] = []
    unnamed = unnamed_modules = 0
    verbose: list[list[Result]] = []
    for session in sessions(text):
        progress = read_progress(session.sections[PROGRESS])
        if session.counts is None and progress.started:
            raise BadInput(
                "the log ends before pytest's closing line: it is cut short, or pytest crashed or was killed; "
                "fetch the whole log, or run the tests again"
            )
        if session.counts is None or (not progress.started and _ran_tests(session, session.counts, progress)):
            unnamed += 1
        elif not any("collected" in word for word in session.counts):  # --collect-only
            found = SessionReader(session, progress).results()
            verbose.append(found)
            problems.extend(_problems(session, session.counts, progress, found))
            unnamed_modules += _unnamed_skips(session.counts, progress, found)
            results.extend(found + _in_flight(progress, found))
    if not verbose:
        raise NotAReport(f"{_NOT_VERBOSE}; if it did run with -v, the log is cut short")
    if unnamed:
        problems.append(f"The log holds {unnamed} more pytest session(s), cut short or without -v.")
    hidden = _hidden_skips(results) if len(verbose) > 1 else set()
    notes = hidden_skip_notes(hidden)
    if repeated := hidden and _skips_in_repeats(verbose, hidden):
        problems.append(
            f"The log's pytest sessions repeat each other, and {len(repeated):,} test(s) or module(s) ran in one and "
            f"were skipped in another, such as {min(repeated):.200}; import each under its own --env or --label."
        )
        notes = []
    if unnamed_modules:
        notes.append(
            f"pytest skipped {unnamed_modules:,} module(s) in collection that the log doesn't name; "
            "run it with -rs --no-fold-skipped, or import its JUnit XML."
        )
    return Account(merge_results(results, ()), problems, notes=notes)


def _hidden_skips(results: list[Result]) -> set[str]:
    """The tests and modules that were skipped, and also ran."""
    ran = {result.id for result in results if result.outcome in PASSING}
    holders = {holder for function in {test.partition("[")[0] for test in ran} for holder in collectors_over(function)}
    return {result.id for result in results if result.outcome is Outcome.SKIPPED} & (ran | holders)


def _skips_in_repeats(sessions: list[list[Result]], hidden: set[str]) -> set[str]:
    """Shards may skip each other's tests, but then each runs tests that no other does, and only those."""
    failed = {result.id for found in sessions for result in found if result.outcome in FAILING}
    ran = [{result.id for result in found if result.outcome in PASSING} - failed for found in sessions]
    times = Counter(test for tests in ran for test in tests)
    return {
        result.id
        for found, its_own in zip(sessions, ran, strict=True)
        if any(times[test] > 1 for test in its_own) or not any(it.outcome in EXECUTED for it in found)
        for result in found
        if result.outcome is Outcome.SKIPPED and result.id in hidden and result.id not in failed
    }


def _unnamed_skips(counts: dict[str, int], progress: Progress, results: list[Result]) -> int:
    """Without -rs a skipped module is only counted, and with it one that a helper skipped has the helper's name."""
    skipped = progress.skipped_collectors
    if skipped is None:
        skipped = counts.get("skipped", 0) - sum("SKIP" in event.word for event in progress.events)
    return max(skipped - sum(result.collector and result.outcome is Outcome.SKIPPED for result in results), 0)


def _workers_disagree(session: Session) -> bool:
    """xdist then runs nothing, and prints no banner."""
    lines = (*session.sections["ERRORS"], *session.sections[SUMMARY])
    return any(map(_WORKERS_DISAGREE.fullmatch, lines))


def _ran_tests(session: Session, counts: dict[str, int], progress: Progress) -> bool:
    """Errors and skips can also come from collection."""
    if any(counts.get(word) for word in ("passed", "failed", "xfailed", "xpassed")):
        return True
    others = sum(counts.get(word, 0) for word in ("skipped", "error", "errors"))
    return not (session.banners or _workers_disagree(session)) and 0 < (progress.selected or 0) <= others


def _counted_as(word: str) -> str:
    return "ERROR" if word == FAILED_IN_THREADS else word


def _unreported(progress: Progress) -> int:
    reported = {event.test for event in progress.events if _counted_as(event.word) in _WORD_OF.values()}
    return (progress.selected or 0) - len(reported)


def _in_flight(progress: Progress, results: list[Result]) -> list[Result]:
    if _unreported(progress) <= 0:
        return []
    known = {result.id for result in results}
    return [Result(test, Outcome.NOT_RUN) for test in progress.started if test not in known]


def _problems(session: Session, counts: dict[str, int], progress: Progress, results: list[Result]) -> Iterator[str]:
    counted = Counter({word: counts[name] for name, word in _WORD_OF.items() if name in counts})
    broke = any(line.startswith("INTERNALERROR>") for lines in session.sections.values() for line in lines)
    _check_counts(counted, progress, stopped=broke or bool(session.banners) or _workers_disagree(session))
    if broke:
        yield "pytest stopped with an internal error."
    for banner in session.banners:
        if any(word in banner for word in _INTERRUPTIONS):
            yield f"pytest was interrupted ({reason_text(banner)})."
    if _unreported(progress) > 0:
        yield f"{_unreported(progress):,} of the collected tests have no outcome."
    errors = sum(_counted_as(event.word) == "ERROR" for event in progress.events)
    failures = sum(event.word == "FAILED" for event in progress.events)
    failing = [result for result in results if result.outcome in FAILING]
    if (counted["ERROR"] > errors and not any(result.collector for result in failing)) or (
        counted["FAILED"] and not failures and not failing
    ):
        yield "pytest counted errors or failures that the log doesn't name; run it with -rfExXs."


def _check_counts(counted: Counter[str], progress: Progress, stopped: bool) -> None:
    """Collectors and subtests count without a line of their own, but only a lost line leaves a test unreported."""
    shown = Counter(_counted_as(event.word) for event in progress.events)
    lines_lost = _unreported(progress) > 0 and not stopped and not progress.crashed
    for word in dict.fromkeys(_WORD_OF.values()):
        missing = counted[word] - shown[word]
        if missing < 0 or (missing > 0 and (lines_lost or word == "PASSED")):
            raise BadInput(
                f"the log shows {shown[word]:,} {word} where pytest's closing line counts {counted[word]:,}: "
                "lines are missing or mixed with other output; fetch the raw log, or import the JUnit XML"
            )
