"""Reads a `pytest -v` log as CI services save it, and checks it against pytest's closing counts."""

from collections import Counter
from collections.abc import Iterator

from orchestrator.ingest.errors import NotAReport
from orchestrator.ingest.log_progress import FAILED_IN_THREADS, Progress, read_progress
from orchestrator.ingest.log_results import SessionReader
from orchestrator.ingest.log_sessions import HEADER, PROGRESS, Session, sessions
from orchestrator.ingest.longrepr import reason_text
from orchestrator.ingest.merge import merge_results
from orchestrator.model.errors import BadInput
from orchestrator.model.results import FAILING, Account, Outcome, Result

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
_NOT_VERBOSE = "pytest didn't name its tests in this log; run it with -v -rfExXs, or import its JUnit XML"


def recognises(text: str) -> bool:
    return HEADER in text


def read(text: str) -> Account:
    results: list[Result] = []
    problems: list[str] = []
    verbose = unnamed = 0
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
            verbose += 1
            found = SessionReader(session, progress).results()
            problems.extend(_problems(session, session.counts, progress, found))
            results.extend(found + _in_flight(progress, found))
    if not verbose:
        raise NotAReport(f"{_NOT_VERBOSE}; if it did run with -v, the log is cut short")
    if unnamed:
        problems.append(f"The log holds {unnamed} more pytest session(s), cut short or without -v.")
    return Account(merge_results(results, ()), problems)


def _ran_tests(session: Session, counts: dict[str, int], progress: Progress) -> bool:
    """Errors and skips can also come from collection."""
    if any(counts.get(word) for word in ("passed", "failed", "xfailed", "xpassed")):
        return True
    others = sum(counts.get(word, 0) for word in ("skipped", "error", "errors"))
    return not session.banners and 0 < (progress.selected or 0) <= others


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
    _check_counts(counted, progress, stopped=broke or bool(session.banners))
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
