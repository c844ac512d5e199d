"""Arrange that a pytest process dies with its parent and leaves its stack behind."""

from __future__ import annotations

import faulthandler
import os
import sys
from functools import cache

from .events import open_for_appending, own_events
from .layout import STACK_SUFFIX
from .processes import answer_with_stack, die_with_parent

_fstat, _ftruncate = os.fstat, os.ftruncate  # tests patch `os`


@cache
def _stack_file() -> int:
    return open_for_appending(own_events().path.with_suffix(STACK_SUFFIX))


def prepare_pytest_process() -> None:
    die_with_parent()
    if sys.platform != "win32":
        # A group of its own lets the runner end this process's children, and keeps a test's `killpg` off the others.
        if os.getpgrp() != os.getpid():
            os.setpgid(0, 0)
    answer_with_stack(_stack_file())
    catch_fatal_signals()


def catch_fatal_signals() -> None:
    faulthandler.enable(_stack_file())


def forget_stacks() -> None:
    """A fork of an earlier test may have crashed into the same file."""
    if _fstat(_stack_file()).st_size:
        _ftruncate(_stack_file(), 0)
