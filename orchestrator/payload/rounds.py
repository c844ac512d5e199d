"""Watch one pytest run from outside: relay its events, end what hangs, and lay each death to its test."""

from __future__ import annotations

import time
from pathlib import Path

from .events import Event
from .ids import file_of
from .journal_writer import OutputRelay
from .layout import EVENTS_SUFFIX, REPORT_FILE
from .ledger import Ledger
from .probing import Probe
from .processes import ask_for_stack, is_dead, kill_group, spawn
from .sanitizer import LOG_SUFFIX, log_of
from .sanitizer_reports import Report, SanitizerLog, as_text, with_errors
from .watched import Flight, Watched

IMPORT_ALLOWANCE = 30
"""Seconds on top of the test limit for a collector, or for pytest between tests: cold imports are slow."""
_EXIT_LIMIT = 10
_STACK_WAIT = 0.3
_NOTICE_WAIT = 1.0
"""How long xdist gets to notice a dead worker. It never does while a test's fork holds the worker's pipe."""


class Round:
    def __init__(self, folder: Path, ledger: Ledger, start: Path, timeout: float, *, on_trial: bool) -> None:
        """A round `on_trial` runs the suspects of an earlier one, one at a time."""
        self.folder = folder
        self.output = OutputRelay(folder / "output.log", ledger.journal)
        self.finished: dict[str, Watched] = {}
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
        self.main: Watched | None = None
        self.recount: Probe | None = None
        """Counts the GPUs after its tests."""
        self.stray_errors: dict[str, list[Report]] = {}
        """compute-sanitizer's errors outside any test, by when they came."""
        self._sanitizer_logs: dict[Path, SanitizerLog] = {}
        self._ledger = ledger
        self._on_trial = on_trial
        self._wrapped = False
        self._start = start
        self._timeout = timeout
        self._processes: dict[Path, Watched] = {}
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
            for watched in self._processes.values():
                self._enforce_limit(watched, now)
                self._notice_death(watched, now)
            self._end_stall(now)
        return ended

    def finish(self, number: int, *, blame: bool) -> None:
        """Without `blame`, the run was stopped from outside and the tests in flight are innocent."""
        self._kill()
        self._read_events()
        for watched in self._processes.values() if blame else ():
            if watched is self.main or watched.overdue_since or watched.dead_since or self._on_trial:
                self._bury(watched, self.process.returncode if watched is self.main else None)
            elif watched.flight:
                if not watched.flight.collector:
                    self.suspects.append(watched.flight.id)
                self.disturbed = True
        self.output.finish()
        self._finish_sanitizer_logs()
        report = self.folder / REPORT_FILE
        if report.exists() and (raw := report.read_bytes()).endswith(b"}"):
            self._ledger.journal.report(number, raw)

    def in_flight(self) -> list[str]:
        return sorted({watched.flight.id for watched in self._processes.values() if watched.flight})

    def in_doubt_after_gpu_loss(self) -> list[str]:
        """A process that met a fault had its GPU until that test. Any other may have begun without one."""
        witnesses = {self.finished.get(test) for test in self.gpu_faults}
        return [test for test, watched in self.finished.items() if test in self.gpu_faults or watched not in witnesses]

    def stacks(self) -> str:
        return "".join(watched.stack() for watched in self._processes.values())

    def _read_events(self) -> None:
        for path in self.folder.glob(f"*{EVENTS_SUFFIX}"):
            if path not in self._processes:
                self._processes[path] = Watched(path)
        for watched in self._processes.values():
            self._catch_up(watched)

    def _catch_up(self, watched: Watched) -> None:
        for event in watched.tail.read():
            self._last_event = time.monotonic()
            getattr(self, f"_on_{event.pop('kind')}")(watched, event)

    def _on_launched(self, watched: Watched, event: Event) -> None:
        self.main = watched

    def _on_session(self, watched: Watched, event: Event) -> None:
        watched.worker, self.maxfail = event["worker"], event["maxfail"] or 0

    def _on_start(self, watched: Watched, event: Event) -> None:
        collector = event.get("collector", False)
        watched.flight = Flight(event["id"], collector, self._last_event, "collection" if collector else "setup")

    def _on_phase(self, watched: Watched, event: Event) -> None:
        if watched.flight:
            watched.flight.phase = event["name"]
            if event["name"] == "setup":  # each rerun has the whole limit
                watched.flight.since = self._last_event

    def _on_timer(self, watched: Watched, event: Event) -> None:
        if watched.flight:
            watched.flight.timer = event["seconds"]

    def _on_mark(self, watched: Watched, event: Event) -> None:
        errors, flight = self._sanitizer_log(log_of(watched.worker, self.folder)).take(event["size"]), watched.flight
        if flight and not flight.collector:
            flight.errors += errors
        elif errors:
            when = f"while collecting {flight.id}" if flight else "outside any test"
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

    def _on_idle(self, watched: Watched, event: Event) -> None:
        watched.flight = watched.overdue_since = None

    def _on_result(self, watched: Watched, event: Event) -> None:
        if watched.overdue_since and watched.flight:  # the signal that asks for the stack can end a hang
            self._blame(watched, None)
        else:
            if watched.flight and (errors := watched.flight.errors):
                event = with_errors(event, errors)
                self._ledger.journal.say(f"{event['id']}: {event['reason']}\n{as_text(errors)}")
            self._ledger.record(**event)
            self.finished[event["id"]] = watched
        self._on_idle(watched, event)

    def _on_collected(self, watched: Watched, event: Event) -> None:
        ids, passed_over = set(event["ids"]), set(event["passed_over"])
        self._is_cut_short |= event["cut_short"]
        if not self._is_cut_short and (odd := self._disagreement(ids, passed_over)):
            examples = ", ".join(odd[:3])
            self._ledger.problem(f"The workers collected different tests. Not all of them found: {examples}")
        self._collections.append((ids, passed_over))
        seen_by_none = set.intersection(*(files for _, files in self._collections))
        self._ledger.collect(event["ids"], event["deselected"], is_whole=not seen_by_none and not self._on_trial)

    def _disagreement(self, ids: set[str], passed_over: set[str]) -> list[str]:
        """With the first earlier worker that differs, over the files that both collected."""
        for others, passed_over_by_other in self._collections:
            unseen = passed_over | passed_over_by_other
            if odd := sorted(test for test in ids ^ others if file_of(test) not in unseen):
                return odd
        return []

    def _on_dying(self, watched: Watched, event: Event) -> None:
        watched.last_words = event["why"]

    def _on_down(self, controller: Watched, event: Event) -> None:
        for watched in self._processes.values():
            self._catch_up(watched)
            if watched.worker == event["worker"]:
                self._bury(watched, event["status"])

    def _on_dismissed(self, controller: Watched, event: Event) -> None:
        """Its exit is no death, and the other workers may still use a server that it started."""
        for watched in self._processes.values():
            watched.buried |= watched.worker == event["worker"]

    def _on_retired(self, watched: Watched, event: Event) -> None:
        self.disturbed = True
        if event["gpu_fault"]:
            self.gpu_faults.append(event["gpu_fault"])
        self._ledger.journal.say(f"{event['why']}. The process runs no further test.")

    def _on_halted(self, watched: Watched, event: Event) -> None:
        self.halted = self.halted or event["why"]

    def _on_problem(self, watched: Watched, event: Event) -> None:
        self._ledger.problem(event["text"])

    def _on_note(self, watched: Watched, event: Event) -> None:
        self._ledger.journal.write("note", **event)

    def _on_exit(self, watched: Watched, event: Event) -> None:
        self.pytest_status = event["status"]

    def _limit(self, flight: Flight) -> float:
        return self._timeout + (IMPORT_ALLOWANCE if flight.collector else 0)

    def _enforce_limit(self, watched: Watched, now: float) -> None:
        if watched.overdue_since:
            if now - watched.overdue_since > _STACK_WAIT:
                kill_group(watched.pid)
        elif watched.flight and not watched.dead_since and now - watched.flight.since > self._limit(watched.flight):
            watched.overdue_since = now
            ask_for_stack(watched.pid)

    def _notice_death(self, watched: Watched, now: float) -> None:
        if watched.dead_since is None:
            # Workers die with their controller, through no fault of their tests.
            if is_dead(watched.pid) and (watched is self.main or not (self.main and is_dead(self.main.pid))):
                watched.dead_since = now
        elif not watched.buried and now - watched.dead_since > _NOTICE_WAIT and watched is not self.main:
            kill_group(watched.pid)

    def _end_stall(self, now: float) -> None:
        exiting = self.pytest_status is not None and not self._wrapped
        limit = _EXIT_LIMIT if exiting else self._timeout + IMPORT_ALLOWANCE
        alive = (watched for watched in self._processes.values() if not watched.dead_since)
        if self.killed or now - self._last_event < limit or any(watched.flight for watched in alive):
            return
        self.halted = self.halted or f"it hung for {limit:g} s outside any test"
        for watched in self._processes.values():
            if watched.dead_since is None:
                ask_for_stack(watched.pid)
        time.sleep(_STACK_WAIT)
        self._ledger.journal.say(f"pytest hung for {limit:g} s outside any test and was killed.\n{self.stacks()}")
        self.killed = self.disturbed = True
        self._kill()

    def _bury(self, watched: Watched, status: int | None) -> None:
        if not watched.buried and (watched.flight or watched is not self.main or self.pytest_status is None):
            watched.buried = self.disturbed = True
            self._blame(watched, status)

    def _blame(self, watched: Watched, status: int | None) -> None:
        flight, watched.flight = watched.flight, None
        if flight is None:
            return
        now = watched.overdue_since or watched.dead_since or time.monotonic()
        log = self._sanitizer_log(log_of(watched.worker, self.folder))
        errors = flight.errors + log.take()
        if log.was_killed:
            status = -abs(status) if status else None
        result = watched.fatal_result(flight, status, now, self._limit(flight), self._start)
        result = with_errors(result, errors) if errors else result
        watched.overdue_since = None
        self._ledger.record(**result)
        self._ledger.journal.say(f"{flight.id}: {result['reason']}\n{result['traceback'] or ''}")
        self.finished[flight.id] = watched
        if flight.collector:
            self._ledger.fatal_collectors.append(flight.id)

    def _kill(self) -> None:
        for pid in {self.process.pid, *(watched.pid for watched in self._processes.values())}:
            kill_group(pid)
