"""Joins a session's progress lines, tracebacks and summary into results."""

import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property

from orchestrator.ingest import log_details, longrepr
from orchestrator.ingest.log_details import SkipGroup
from orchestrator.ingest.log_progress import FAILED_IN_THREADS, Event, Progress
from orchestrator.ingest.log_sessions import SUMMARY, Session
from orchestrator.ingest.log_skips import skip_results, whole_remark
from orchestrator.ingest.merge import merge_results
from orchestrator.model.results import Outcome, Result
from orchestrator.payload.ids import file_of

_TITLE_PREFIX = re.compile(r"(?:ERROR|XFAIL) at (?:setup|call|teardown) of ")
_SUBTEST_TITLE = re.compile(r" [(\[]")
_COLLECTING = "ERROR collecting "
_TEST_MODULE = re.compile(r"(?:^|/)test_[^/]*\.py$|_test\.py$")
_SECTION_OF = {"FAILED": "FAILURES", "ERROR": "ERRORS", "XFAIL": "XFAILURES", FAILED_IN_THREADS: "ERRORS"}
_CALL = "ERROR at call of "


class SessionReader:
    def __init__(self, session: Session, progress: Progress) -> None:
        self._events, self._root = progress.events, progress.root
        self._crashed = progress.crashed
        self._tests = {event.test for event in progress.events}
        self._entries = log_details.entries(session.sections[SUMMARY])
        self._messages: dict[tuple[str, str], str] = {}
        for entry in self._entries:
            if found := log_details.test_and_message(entry, self._tests):
                self._messages.setdefault((found[0], entry.word), found[1])
        self._titled: dict[str, defaultdict[str, list[str]]] = {}
        for word, section in _SECTION_OF.items():
            self._titled[word] = defaultdict(list)
            for title, traceback in log_details.tracebacks(session.sections[section]):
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
                by_title[log_details.title_of(event.test)].append(event)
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
        titles = Counter(map(log_details.title_of, self._tests))
        return {title: test for test in self._tests if titles[title := log_details.title_of(test)] == 1}

    def _collection_errors(self) -> Iterator[Result]:
        """The title gives only the file of a class that failed; the summary gives the class."""
        named: defaultdict[str, dict[str, str]] = defaultdict(dict)
        for entry in self._entries:
            if entry.word == "ERROR" and not log_details.test_and_message(entry, self._tests):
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
            if is_unfolded and not log_details.test_and_message(entry, self._tests):
                collector, separator, reason = entry.text.partition(" - ")
                if separator and "\n" not in collector:
                    yield Result(collector, Outcome.SKIPPED, longrepr.skip_reason(reason), collector=True)

    def _skips(self) -> Iterator[Result]:
        events = [event for event in self._events if "SKIP" in event.word]
        files = {file_of(test).replace("\\", "/") for test in self._tests}
        groups = _with_files_as_in_ids(list(filter(None, map(log_details.skip_group, self._entries))), files)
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
