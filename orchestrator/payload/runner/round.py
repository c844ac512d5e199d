"""Watches one pytest run from outside: relays its events, ends what hangs, and gives each death to its test."""

from __future__ import annotations

import time
from pathlib import Path

from pytest_cuda_farm.journal import (
    NoteRecord,
    OutlineRecord,
    ProblemRecord,
    Record,
    ResultRecord,
)
from pytest_cuda_farm.nodeids import file_of

from ..events import (
    EVENTS_SUFFIX,
    REPORT_FILE,
    CollectionEnded,
    Exited,
    Halted,
    Launched,
    LogMarked,
    Retired,
    SessionStarted,
    WorkerDismissed,
    WorkerDown,
)
from ..processes import ask_for_stack, is_dead, kill_group, spawn
from ..sanitizer import LOG_SUFFIX, SanitizerLog, SanitizerReport, as_text, log_of, with_errors
from .journal import OutputRelay
from .ledger import Ledger
from .timeline import Timeline
from .watchdog import ProbeProcess, PytestProcess, RunningNode

IMPORT_ALLOWANCE = 30
"""Seconds on top of the test limit for a collector, or for pytest between tests: cold imports are slow."""
_EXIT_LIMIT = 10
_STACK_WAIT = 0.3
_NOTICE_WAIT = 1.0
"""How long xdist gets to notice a dead worker. It never does while a test's fork holds the worker's pipe."""


class Round:
    def __init__(self, folder: Path, ledger: Ledger, start: Path, timeout: float, *, isolating: bool) -> None:
        """An `isolating` round runs the suspects of an earlier one, one at a time."""
        self.folder = folder
        self.output = OutputRelay(folder / "output.log", ledger.journal)
        self.finished: dict[str, PytestProcess] = {}
        """Each test or collector with a result, and its process."""
        self.gpu_faults: list[str] = []
        self.suspects: list[str] = []
        """Tests in flight when pytest's controller died. Any or none of them may be the cause."""
        self.disturbed = False
        """A process died or retired, so a new pytest may get further."""
        self.halted: str | None = None
        self.maxfail = 0
        self.pytest_status: int | None = None
        self.killed = False
        self.main: PytestProcess | None = None
        self.recount: ProbeProcess | None = None
        """Counts the GPUs after its tests."""
        self.stray_errors: dict[str, list[SanitizerReport]] = {}
        """compute-sanitizer's errors outside any test, by when they came."""
        self._sanitizer_logs: dict[Path, SanitizerLog] = {}
        self._ledger = ledger
        self._timeline = Timeline()
        self._isolating = isolating
        self._wrapped = False
        self._start = start
        self._timeout = timeout
        self._processes: dict[Path, PytestProcess] = {}
        self._collections: list[tuple[set[str], set[str]]] = []
        """Each worker's tests, and the files that it left to the others."""
        self._is_cut_short = False
        """A worker stopped collecting, as under --maxfail, so what it lacks is no disagreement."""
        self._last_event = time.monotonic()

    def launch(self, command: list[str], env: dict[str, str], *, wrapped: bool) -> None:
        self._wrapped = wrapped
        self.process = spawn(command, self._start, env, self.output.path)

    def poll(self) -> bool:
        """Say whether pytest has ended."""
        ended = self.process.poll() is not None
        self._read_events()
        self.output.advance()
        if not ended:
            now = time.monotonic()
            for process in self._processes.values():
                self._enforce_limit(process, now)
                self._notice_death(process, now)
            self._end_stall(now)
        return ended

    def finish(self, number: int, *, blame: bool) -> None:
        """Without `blame`, the run was stopped from outside and the tests in flight get no result."""
        self._kill()
        self._read_events()
        for process in self._processes.values() if blame else ():
            if process is self.main or process.overdue_since or process.dead_since or self._isolating:
                self._handle_death(process, self.process.returncode if process is self.main else None)
            elif process.node:
                if not process.node.collector:
                    self.suspects.append(process.node.id)
                self.disturbed = True
        self.output.finish()
        self._finish_sanitizer_logs()
        for record in self._timeline.records():
            self._ledger.journal.write(record)
        report = self.folder / REPORT_FILE
        if report.exists() and (raw := report.read_bytes()).endswith(b"}"):
            self._ledger.journal.report(number, raw)

    def in_flight(self) -> list[str]:
        return sorted({process.node.id for process in self._processes.values() if process.node})

    def in_doubt_after_gpu_loss(self) -> list[str]:
        """A process that met a fault had its GPU until that test. Any other may have begun without one."""
        witnesses = {self.finished.get(test) for test in self.gpu_faults}
        return [test for test, process in self.finished.items() if test in self.gpu_faults or process not in witnesses]

    def stacks(self) -> str:
        return "".join(process.stack() for process in self._processes.values())

    def _read_events(self) -> None:
        for path in self.folder.glob(f"*{EVENTS_SUFFIX}"):
            if path not in self._processes:
                self._processes[path] = PytestProcess(path)
        for process in self._processes.values():
            self._catch_up(process)

    def _catch_up(self, process: PytestProcess) -> None:
        for event in process.tail.read():
            self._last_event = time.monotonic()
            self._note_progress(process, event)
            self._note_process(process, event)
            process.follow(event, self._last_event)

    def _note_progress(self, process: PytestProcess, event: Record) -> None:
        match event:
            case CollectionEnded():
                self._on_collected(event)
            case ResultRecord():
                self._on_result(process, event)
            case LogMarked():
                self._on_mark(process, event)
            case ProblemRecord():
                self._ledger.problem(event.text)
            case NoteRecord() | OutlineRecord():
                self._ledger.journal.write(event)

    def _note_process(self, process: PytestProcess, event: Record) -> None:
        match event:
            case Launched():
                self.main = process
            case SessionStarted():
                process.worker, self.maxfail = event.worker, event.maxfail
            case WorkerDown():
                self._on_down(event)
            case WorkerDismissed():
                self._on_dismissed(event)
            case Retired():
                self._on_retired(event)
            case Halted():
                self.halted = self.halted or event.why
            case Exited():
                self.pytest_status = event.status

    def _on_mark(self, process: PytestProcess, event: LogMarked) -> None:
        errors, node = self._sanitizer_log(log_of(process.worker, self.folder)).take(event.size), process.node
        if node and not node.collector:
            node.errors += errors
        elif errors:
            when = f"while collecting {node.id}" if node else "outside any test"
            self.stray_errors.setdefault(when, []).extend(errors)

    def _sanitizer_log(self, path: Path) -> SanitizerLog:
        return self._sanitizer_logs.setdefault(path, SanitizerLog(path))

    def _finish_sanitizer_logs(self) -> None:
        for log in map(self._sanitizer_log, sorted(self.folder.glob(f"*{LOG_SUFFIX}"))):
            if errors := log.take():
                self.stray_errors.setdefault("after the last test of a process", []).extend(errors)
            if log.warnings:
                self._ledger.journal.say(f"compute-sanitizer warned:\n{as_text(log.warnings)}")
        for when, errors in self.stray_errors.items():
            self._ledger.journal.say(f"compute-sanitizer found errors {when}:\n{as_text(errors)}")

    def _on_result(self, process: PytestProcess, event: ResultRecord) -> None:
        if process.overdue_since and process.node:  # the signal that asks for the stack can end a hang
            self._blame(process, None)
        else:
            if process.node and (errors := process.node.errors):
                event = with_errors(event, errors)
                self._ledger.journal.say(f"{event.id}: {event.reason}\n{as_text(errors)}")
            self._ledger.record(event)
            self._timeline.add(process.worker, event, process.node.since if process.node else None)
            self.finished[event.id] = process

    def _on_collected(self, event: CollectionEnded) -> None:
        ids, passed_over = {*event.ids, *event.elsewhere}, set(event.passed_over)
        self._is_cut_short |= event.cut_short
        if not self._is_cut_short and (odd := self._disagreement(ids, passed_over)):
            examples = ", ".join(odd[:3])
            self._ledger.problem(f"The workers collected different tests. Not all of them found: {examples}")
        self._collections.append((ids, passed_over))
        seen_by_none = set.intersection(*(files for _, files in self._collections))
        is_whole = not seen_by_none and not self._isolating
        self._ledger.collect(event.ids, event.deselected, event.elsewhere, is_whole=is_whole)

    def _disagreement(self, ids: set[str], passed_over: set[str]) -> list[str]:
        """With the first earlier worker that differs, over the files that both collected."""
        for others, passed_over_by_other in self._collections:
            unseen = passed_over | passed_over_by_other
            if odd := sorted(test for test in ids ^ others if file_of(test) not in unseen):
                return odd
        return []

    def _on_down(self, event: WorkerDown) -> None:
        for process in self._processes.values():
            self._catch_up(process)
            if process.worker == event.worker:
                self._handle_death(process, event.status)

    def _on_dismissed(self, event: WorkerDismissed) -> None:
        """Its exit is no death, and the other workers may still use a server that it started."""
        for process in self._processes.values():
            process.exit_handled |= process.worker == event.worker

    def _on_retired(self, event: Retired) -> None:
        self.disturbed = True
        if event.gpu_fault:
            self.gpu_faults.append(event.gpu_fault)
        self._ledger.journal.say(f"{event.why}. The process runs no further test.")

    def _limit(self, node: RunningNode) -> float:
        return self._timeout + (IMPORT_ALLOWANCE if node.collector else 0)

    def _enforce_limit(self, process: PytestProcess, now: float) -> None:
        if process.overdue_since:
            if now - process.overdue_since > _STACK_WAIT:
                kill_group(process.pid)
        elif process.node and not process.dead_since and now - process.node.since > self._limit(process.node):
            process.overdue_since = now
            ask_for_stack(process.pid)

    def _notice_death(self, process: PytestProcess, now: float) -> None:
        if process.dead_since is None:
            # Workers die with their controller, through no fault of their tests.
            if is_dead(process.pid) and (process is self.main or not (self.main and is_dead(self.main.pid))):
                process.dead_since = now
        elif not process.exit_handled and now - process.dead_since > _NOTICE_WAIT and process is not self.main:
            kill_group(process.pid)

    def _end_stall(self, now: float) -> None:
        exiting = self.pytest_status is not None and not self._wrapped
        limit = _EXIT_LIMIT if exiting else self._timeout + IMPORT_ALLOWANCE
        alive = (process for process in self._processes.values() if not process.dead_since)
        if self.killed or now - self._last_event < limit or any(process.node for process in alive):
            return
        self.halted = self.halted or f"it hung for {limit:g} s outside any test"
        for process in self._processes.values():
            if process.dead_since is None:
                ask_for_stack(process.pid)
        time.sleep(_STACK_WAIT)
        self._ledger.journal.say(f"pytest hung for {limit:g} s outside any test and was killed.\n{self.stacks()}")
        self.killed = self.disturbed = True
        self._kill()

    def _handle_death(self, process: PytestProcess, status: int | None) -> None:
        if not process.exit_handled and (process.node or process is not self.main or self.pytest_status is None):
            process.exit_handled = self.disturbed = True
            self._blame(process, status)

    def _blame(self, process: PytestProcess, status: int | None) -> None:
        node, process.node = process.node, None
        if node is None:
            return
        now = process.overdue_since or process.dead_since or time.monotonic()
        log = self._sanitizer_log(log_of(process.worker, self.folder))
        errors = node.errors + log.take()
        if log.was_killed:
            status = -abs(status) if status else None
        result = process.fatal_result(node, status, now, self._limit(node), self._start)
        result = with_errors(result, errors) if errors else result
        process.overdue_since = None
        self._ledger.record(result)
        self._timeline.add(process.worker, result, node.since)
        self._ledger.journal.say(f"{node.id}: {result.reason}\n{result.traceback or ''}")
        self.finished[node.id] = process
        if node.collector:
            self._ledger.fatal_collectors.append(node.id)

    def _kill(self) -> None:
        for pid in {self.process.pid, *(process.pid for process in self._processes.values())}:
            kill_group(pid)
