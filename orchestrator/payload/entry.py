"""Choose the role of a process that the entry script started. Each role imports only what it needs."""

from __future__ import annotations

from pathlib import Path


def main(folder: str, args: list[str]) -> int:
    if args[:1] == ["pytest"]:
        from .launch import run_pytest

        return run_pytest(args[1:])
    if args[:1] == ["probe"]:
        from .probe import write_facts

        return write_facts(Path(folder), Path(args[1]), gpus_only="--gpus-only" in args)
    if args[:1] == ["shell"]:
        from .shell import enter_shell

        enter_shell(Path(folder), args[1:])
    if args[:1] == ["farm-pytest"]:
        from .shell import run_pytest_in_shell

        run_pytest_in_shell(Path(folder), args[1:])
    from .runner import run_job

    return run_job(Path(folder), lifeline="--lifeline" in args)
