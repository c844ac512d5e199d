"""Runs a job: set-up commands, the probe, and pytest again and again until every test has an outcome."""

from __future__ import annotations

import argparse
import signal
import sys
import time
import traceback
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from pytest_cuda_farm.journal import (
    JOURNAL_FORMAT,
    EndRecord,
    FactsRecord,
    HeaderRecord,
    NoteRecord,
    ResultRecord,
)

from .. import sanitizer
from ..events import (
    ROUND_VARIABLE,
    RoundPlan,
)
from ..kernels.offer import Offer
from ..order import Order
from ..processes import adopt_descendants, describe_exit, kill_descendants, reap_orphans, spawn
from .journal import JournalWriter, OutputRelay, Secrets
from .kernels import KernelCaches
from .ledger import Ledger
from .round import Round
from .shell import SHELL, prepare_shell
from .watchdog import ProbeProcess, Stop, StopMonitor
from .workspace import Workspace

WRAPPER_ID = "(wrapper)"
_STARTED = "Python has started"
_SHORTEST_TICK, _LONGEST_TICK = 0.02, 0.1
"""Seconds between looks: short waits end promptly, and long ones cost little."""


def run_job(folder: Path, *, lifeline: bool) -> int:
    order = Order.read(folder)
    journal = JournalWriter(Secrets(order.secrets))
    stop_monitor, ledger = StopMonitor(order.job_timeout, lifeline=lifeline), Ledger(journal)
    adopt_descendants()
    journal.write(HeaderRecord(JOURNAL_FORMAT, time.time()))
    journal.flush()
    workspace, stopped = None, False
    try:
        workspace = Workspace(folder, order)
        JobRunner(workspace, ledger, stop_monitor).run()
    except Stop as stop:
        ledger.problem(str(stop))
        stopped = stop.from_outside
    except Exception as error:
        journal.log(traceback.format_exc())
        ledger.problem(f"The job couldn't go on: {type(error).__name__}: {error}")
    journal.flush()
    kill_descendants()
    if workspace:
        workspace.clean_up()
    journal.write(EndRecord(stopped))
    journal.flush()
    return int(journal.broken)


class JobRunner:
    def __init__(self, workspace: Workspace, ledger: Ledger, stop_monitor: StopMonitor) -> None:
        self._workspace = workspace
        self._order = workspace.order
        self._ledger = ledger
        self._journal = ledger.journal
        self._stop_monitor = stop_monitor
        self._probe: ProbeProcess | None = None
        self._facts_written: set[str] = set()
        self._rounds = 0
        self._sanitizer: list[str] = []

    def run(self) -> None:
        workspace = self._workspace
        if not workspace.start.is_dir():
            self._ledger.problem(f"The source has no folder {self._order.subdir!r} (source.subdir)")
            return
        offer = Offer.read(workspace.folder)
        kernels = offer and KernelCaches(workspace, self._journal, offer)
        with kernels.watching_set_up() if kernels else nullcontext():
            is_set_up = all(self._set_up(number, command) for number, command in enumerate(self._order.setup))
        is_set_up = is_set_up and self._set_up_sanitizer()
        if SHELL in self._order.instruments:
            self._hold_shell()
        kernels = kernels if is_set_up else None
        # The probe starts the driver, which mustn't have its cache open while that is replaced.
        if kernels and not kernels.needs_facts:
            kernels.take({})
        # After the set-up, which may install packages, and beside pytest, to save time.
        probe = self._probe = ProbeProcess(workspace.folder, workspace.scratch / "facts", workspace.env)
        if kernels and kernels.needs_facts:
            self._wait(probe.poll)
            kernels.take(probe.facts)
        if is_set_up:
            self._run_tests(probe)
        self._wait(probe.poll)
        OutputRelay(probe.output, self._journal).finish()
        if kernels and not self._ledger.problems:
            kill_descendants()
            kernels.send(probe.facts)

    def _wait(self, is_over: Callable[[], bool]) -> None:
        began = time.monotonic()
        while True:
            over = is_over()
            self._relay_facts()
            self._journal.flush()
            if over:
                return
            if self._journal.broken:
                self._stop_monitor.request("its journal can't be written")
            reap_orphans()
            time.sleep(min(_LONGEST_TICK, _SHORTEST_TICK + (time.monotonic() - began) / 100))
            self._stop_monitor.check()

    def _hold_shell(self) -> None:
        """Until the job is stopped. A failed set-up is a good reason to look around, so it is only reported."""
        del self._order.instruments[SHELL]
        prepare_shell(self._workspace, replace(self._plan(None), sanitizer=[]))
        self._journal.write(NoteRecord(SHELL, self._ledger.problems))
        self._wait(lambda: False)

    def _relay_facts(self) -> None:
        if self._probe:
            self._probe.poll()
            if new := {key: value for key, value in self._probe.facts.items() if key not in self._facts_written}:
                self._facts_written.update(new)
                self._journal.write(FactsRecord(new))

    def _set_up(self, number: int, command: str) -> bool:
        workspace = self._workspace
        output = OutputRelay(workspace.scratch / f"setup-{number}.log", self._journal)
        self._journal.log(f"$ {command}\n")
        process = spawn(workspace.expand(command), workspace.start, workspace.suite_env(), output.path)

        def is_over() -> bool:
            output.advance()
            return process.poll() is not None

        try:
            self._wait(is_over)
        except Stop as stop:
            raise Stop(f"{stop}, during the set-up command `{command}`", from_outside=stop.from_outside) from None
        finally:
            output.finish()
        if process.returncode:
            how = describe_exit(process.returncode)
            self._ledger.problem(f"The set-up command `{command}` {how}: {output.last_error()}")
        return process.returncode == 0

    def _set_up_sanitizer(self) -> bool:
        workspace = self._workspace
        wrapper, env = workspace.expand_all(self._order.wrapper), workspace.suite_env()
        if (place := sanitizer.place_in(wrapper)) is None:
            return True
        if not (program := sanitizer.find_program(wrapper[place], env, workspace.start)):
            self._ledger.problem(
                f"{wrapper[place]} isn't on PATH, under CUDA_HOME or among the packages of {sys.executable}. "
                f"Set CUDA_HOME to a toolkit that has it, or install {sanitizer.WHEEL}"
            )
            return False
        self._order.wrapper[:] = self._sanitizer = sanitizer.completed(wrapper, place, program)
        # Some builds start no program at all, and yet exit with 0.
        output = OutputRelay(workspace.scratch / "sanitizer.log", self._journal)
        trial = [*self._sanitizer, sys.executable, "-c", f"print({_STARTED!r})"]
        self._journal.log(f"$ {' '.join(self._sanitizer)}\n")
        process = spawn(trial, workspace.start, env, output.path)
        self._wait(lambda: process.poll() is not None)
        if _STARTED.encode() in output.path.read_bytes():
            return True
        output.finish()
        words = " ".join(output.end.replace(sanitizer.PREFIX, "").split()[:20])
        self._ledger.problem(
            f"{program} can't start Python here; check the GPU's driver and the wrapper's options: {words}"
        )
        return False

    def _run_tests(self, probe: ProbeProcess) -> None:
        ledger = self._ledger
        suspects: list[str] = []
        while True:
            settled = len(ledger.outcomes)
            only = suspects or (ledger.remaining() if ledger.knows_all_tests else self._order.only)
            last = self._run_round(only, one_at_a_time=bool(suspects))
            if self._lost_gpu(last, probe):
                return
            if ledger.is_full():
                self._check_something_ran()
                return
            progressed = len(ledger.outcomes) > settled or bool(last.suspects and not suspects)
            if last.maxfail and ledger.failures() >= last.maxfail:
                ledger.problem(f"pytest stopped early, as asked by -x or --maxfail={last.maxfail}")
                return
            if not progressed or not (last.disturbed or suspects):
                self._explain_early_end(last)
                return
            suspects = [test for test in last.suspects or suspects if test not in ledger.outcomes]
            self._journal.say("Starting a new pytest for the tests that have no outcome yet.")

    def _run_round(self, only: list[str] | None, *, one_at_a_time: bool) -> Round:
        workspace, order = self._workspace, self._order
        self._stop_monitor.check()
        self._rounds += 1
        folder = workspace.scratch / f"round-{self._rounds}"
        folder.mkdir()
        self._plan(only).write(folder)
        current = Round(folder, self._ledger, workspace.start, order.timeout, isolating=one_at_a_time)
        env = {**workspace.suite_env(), ROUND_VARIABLE: str(folder)}
        command = workspace.pytest_command(one_at_a_time=one_at_a_time)
        if self._sanitizer:
            command = command[len(self._sanitizer) :]
            if not _has_workers(command):  # otherwise the controller wraps each of them
                command = [*sanitizer.logging_to(sanitizer.log_of(None, folder), self._sanitizer), *command]
        current.launch(command, env, wrapped=bool(order.wrapper))
        try:
            self._wait(lambda: current.poll() or self._ledger.is_full())
            self._recount_gpus(current)  # while pytest winds down
            self._wait(current.poll)
            if current.process.returncode == -signal.SIGTERM:
                # Slurm signals every process of a job in turn, and this one's turn may be yet to come.
                time.sleep(1)
                self._stop_monitor.check()
        except Stop as stop:
            current.finish(self._rounds, blame=False)
            during = f", during {', '.join(current.in_flight()[:3])}" if current.in_flight() else ""
            raise Stop(f"{stop}{during}", from_outside=stop.from_outside) from None
        current.finish(self._rounds, blame=True)
        self._judge_wrapper(current)
        return current

    def _plan(self, only: list[str] | None) -> RoundPlan:
        workspace, order = self._workspace, self._order
        # Durations tell how to share out the whole suite, and not a part of it.
        may_split = order.split_collection and not order.extra_args
        is_first = self._rounds == 1 and only is None and not order.done
        return RoundPlan(
            source=str(workspace.source.resolve()),
            args=workspace.expand_all(order.args),
            extra_args=workspace.expand_all(order.extra_args),
            leave_out=workspace.expand_all(order.leave_out),
            done=[*order.done, *self._ledger.settled_tests()],
            only=only,
            fatal_collectors=self._ledger.fatal_collectors,
            instruments=order.instruments,
            simulator=order.simulator,
            durations=order.durations,
            split_collection=may_split and is_first,
            may_split_collection=may_split,
            independent=order.independent,
            lazy_gc=order.lazy_gc and not self._sanitizer,  # it looks for what is freed too late
            shard=order.shard,
            shards=order.shards,
            sanitizer=self._sanitizer,
            reports_holders=not self._ledger.knows_all_tests,
        )

    def _judge_wrapper(self, last: Round) -> None:
        status = last.process.returncode
        if last.stray_errors and WRAPPER_ID not in self._order.done:
            errors = [error for errors in last.stray_errors.values() for error in errors]
            when = next(iter(last.stray_errors))
            self._ledger.record(sanitizer.with_errors(ResultRecord(WRAPPER_ID, "error"), errors, f", {when}"))
        if not self._order.wrapper or last.killed or last.pytest_status is None or WRAPPER_ID in self._order.done:
            return
        if status not in (0, last.pytest_status):
            reason = f"{self._order.wrapper[0]} {describe_exit(status)}, and pytest with status {last.pytest_status}"
            self._ledger.record(ResultRecord(WRAPPER_ID, "error", reason, traceback=last.output.end or None))

    def _recount_gpus(self, last: Round) -> ProbeProcess | None:
        """A fault in one process and a lost GPU look alike from inside. A fresh process tells them apart."""
        if not last.recount and self._order.gpus and (last.gpu_faults or not self._ledger.all_passed(last.finished)):
            last.recount = ProbeProcess(
                self._workspace.folder, last.folder / "facts", self._workspace.env, gpus_only=True
            )
        return last.recount

    def _lost_gpu(self, last: Round, probe: ProbeProcess) -> bool:
        if not (recount := self._recount_gpus(last)):
            return False
        self._wait(probe.poll)
        self._wait(recount.poll)
        if (after := len(recount.facts.get("gpus", ()))) >= (before := len(probe.facts.get("gpus", ()))):
            return False
        self._ledger.void(last.in_doubt_after_gpu_loss())
        self._ledger.problem(f"A GPU was lost in mid-run: the job saw {before} at its start and now sees {after}")
        return True

    def _check_something_ran(self) -> None:
        outcomes = list(self._ledger.outcomes.values())
        has_others = self._order.done or self._ledger.elsewhere
        if has_others or self._order.only == [] or self._ledger.problems or set(outcomes) - {"deselected"}:
            return
        self._ledger.problem(
            f"No tests were collected: all {len(outcomes)} were deselected" if outcomes else "No tests were collected"
        )

    def _explain_early_end(self, last: Round) -> None:
        if self._ledger.problems:
            return
        if stacks := last.stacks():
            self._journal.log(stacks)
        if last.halted:
            self._ledger.problem(f"pytest stopped early: {last.halted}")
            return
        who = "pytest" if last.main or not self._order.wrapper else self._order.wrapper[0]
        when = "and left tests unrun" if self._ledger.knows_all_tests else "before it had collected the tests"
        words = " ".join(stacks.split()[:30]) or last.output.last_error()
        self._ledger.problem(f"{who} {describe_exit(last.process.returncode)} {when}: {words}")


def _has_workers(command: list[str]) -> bool:
    """The suite's or the user's arguments may overrule the order's number."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("-n", "--numprocesses", nargs="?", default="0")
    return bool(parser.parse_known_args(command)[0].numprocesses != "0")
