"""Tells which tests need a package that `--without` removed, and whether they skip cleanly or break."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from orchestrator.audit.context import PROGRAMMING_ERRORS
from orchestrator.audit.rules import rule_of
from orchestrator.audit.rules.rule import OutcomeRule
from orchestrator.model.findings import Finding
from orchestrator.model.records import Job
from orchestrator.model.results import FAILING, Outcome, Result
from pytest_cuda_farm.nodeids import collector_hiding

_CUDA_SUFFIX = re.compile(r"-cu(da)?\d+x?$")


@dataclass(frozen=True)
class Removal:
    job: Job
    packages: tuple[str, ...]
    skipped: list[Result]
    broken: list[Result]
    """They fail, or skip only because a programming error was swallowed."""


def removal_in(job: Job, packages: Sequence[str], results: Sequence[Result], findings: Sequence[Finding]) -> Removal:
    """A test needs a package if it names it, fails on an import, or has done otherwise at its baseline."""
    own = [each for each in findings if (each.suite, each.environment) == (job.suite, job.environment.name)]
    collectors = {result.id: result for result in results if result.collector}
    changed = {test for finding in own if isinstance(rule_of(finding), OutcomeRule) for test in finding.tests}
    changed |= {hiding.id for test in changed if (hiding := collector_hiding(test, collectors))}
    names = re.compile("|".join(map(_spellings, packages)), re.IGNORECASE)

    def needs_it(result: Result) -> bool:
        cause = result.cause
        fails_on_import = result.outcome in FAILING and cause and cause.type == "ModuleNotFoundError"
        return bool(
            result.id in changed or fails_on_import or names.search(f"{result.reason} {cause and cause.message}")
        )

    affected = [result for result in results if result.outcome in (*FAILING, Outcome.SKIPPED) and needs_it(result)]
    broken = [result for result in affected if _breaks(result)]
    return Removal(job, tuple(packages), [result for result in affected if not _breaks(result)], broken)


def _breaks(result: Result) -> bool:
    return result.outcome in FAILING or bool(result.cause and result.cause.type in PROGRAMMING_ERRORS)


def _spellings(package: str) -> str:
    """`cupy-cuda13x` is imported as `cupy`, and `ml-dtypes` as `ml_dtypes`."""
    words = re.split(r"[-_.]+", _CUDA_SUFFIX.sub("", package))
    return rf"\b{'[-_. ]'.join(map(re.escape, words))}\b"
