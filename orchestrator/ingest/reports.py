"""Reads what `farm import` is given: a report, or an archive or folder of them."""

import gc
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

from orchestrator.ingest import junit_ids
from orchestrator.ingest.errors import NotAReport
from orchestrator.ingest.facts import common_facts, is_facts_file, parse_facts
from orchestrator.ingest.formats import FORMATS, Format, format_of
from orchestrator.ingest.ids import with_stable_ids
from orchestrator.ingest.merge import merge_results
from orchestrator.ingest.text import decode, storable
from orchestrator.ingest.unpack import describe, members
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts
from orchestrator.model.results import Account, Outcome, Result


@dataclass(frozen=True)
class RawReport:
    name: str
    """The file's name, or the member's path, without `.gz`. It comes from outside: never use it as a path."""
    content: bytes
    """Unpacked, and otherwise as it was given."""


@dataclass(frozen=True)
class Imported:
    account: Account
    reports: list[RawReport]
    facts: Facts | None


def read_reports(path: Path) -> Imported:
    collecting = gc.isenabled()
    gc.disable()  # A large report is millions of objects, which the collector would scan again and again.
    try:
        return _read(path)
    except BadInput as error:
        raise BadInput(describe((str(path),), error)) from None
    finally:
        if collecting:
            gc.enable()


def _read(path: Path) -> Imported:
    accounts: list[tuple[Format, Account]] = []
    reports, facts = [], []
    for trail, content in members(path):
        name, text = storable("/".join(trail) or path.name).removesuffix(".gz"), decode(content)
        try:
            if trail and is_facts_file(name, text):
                facts.append(parse_facts(text))
                continue
            found = format_of(text)
            account = found.read(text)
        except BadInput as error:
            if trail and isinstance(error, NotAReport):
                continue
            raise BadInput(describe(trail, error)) from None
        accounts.append((found, replace(account, results=with_stable_ids(account.results))))
        reports.append(RawReport(name, content))
    if not accounts:
        raise BadInput("holds no pytest JSON report, JUnit XML or pytest -v log; write one with pytest --junitxml=FILE")
    return Imported(_combine(accounts), reports, common_facts(facts))


def _combine(accounts: list[tuple[Format, Account]]) -> Account:
    accounts = sorted(accounts, key=lambda pair: FORMATS.index(pair[0]))
    results = accounts[0][1].results if len(accounts) == 1 else _merged(accounts)
    problems = list(dict.fromkeys(problem for _, account in accounts for problem in account.problems))
    if not problems and _ran_nothing(results):
        problems.append("pytest ran no tests.")
    starts = [account.started_at for _, account in accounts if account.started_at]
    return Account(results, problems, min(starts, default=None))


def _ran_nothing(results: list[Result]) -> bool:
    """Skipped modules are a full account, as in a run. An error in collection stops pytest before the other tests."""
    selected = [result for result in results if result.outcome != Outcome.DESELECTED]
    outcomes = {result.outcome for result in selected}
    return all(result.collector for result in selected) and outcomes != {Outcome.SKIPPED}


def _merged(accounts: list[tuple[Format, Account]]) -> list[Result]:
    """An id that was guessed gives way to the one that another format spells out."""
    exact = {junit_ids.dotted(r.id): r.id for found, account in accounts if found.exact_ids for r in account.results}
    respelled = (
        account.results
        if found.exact_ids
        else [result._replace(id=exact.get(junit_ids.dotted(result.id), result.id)) for result in account.results]
        for found, account in accounts
    )
    return merge_results(chain.from_iterable(respelled), ())
