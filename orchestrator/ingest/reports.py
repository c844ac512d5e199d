"""Reads what `farm import` is given: a facts file, and a report or an archive or folder of them."""

import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, reduce
from itertools import chain
from pathlib import Path
from typing import cast

from pydantic import TypeAdapter

from orchestrator.ingest.archives import describe, members
from orchestrator.ingest.formats import junit, plugin
from orchestrator.ingest.formats.registry import FORMATS, Format, format_of
from orchestrator.ingest.merge import merge_results, with_stable_ids
from orchestrator.ingest.shards import Shard, check_shards
from orchestrator.ingest.text import FACTS_BYTES, MIB, NotAReport, decode, parse_json, storable
from orchestrator.model.environment import environment_from_facts
from orchestrator.model.errors import BadInput
from orchestrator.model.facts import Facts
from orchestrator.model.origins import Tested
from orchestrator.model.results import Account, Outcome, Result
from pytest_cuda_farm.garbage import collector_paused

_FORMAT = 1
_WORKER = re.compile(r"gw\d+")
_TELLING_KEYS = [re.compile(rf'"{key}"\s*:') for key in ("os", "arch", "python", "(?:gpus|simulator|libraries)")]


@cache
def _shape() -> TypeAdapter[Facts]:
    return TypeAdapter(Facts)


def read_facts(path: Path) -> Facts:
    try:
        with path.open("rb") as file:
            content = file.read(FACTS_BYTES + 1)
        if len(content) > FACTS_BYTES:
            raise BadInput(f"past the limit of {FACTS_BYTES // MIB} MiB for a facts file; write one with `farm probe`")
        return parse_facts(decode(content))
    except OSError as error:
        raise BadInput(f"{path}: {error.strerror}") from None
    except BadInput as error:
        raise BadInput(f"{path}: {error}") from None


def is_facts_file(name: str, text: str) -> bool:
    """The name counts too, so that a cut facts file is refused and not passed over."""
    if name.endswith("facts.json"):
        return True
    if len(text) > FACTS_BYTES or not text.lstrip().startswith("{") or '"nodeid"' in text or plugin.recognises(text):
        return False
    return all(key.search(text) for key in _TELLING_KEYS)


def parse_facts(text: str) -> Facts:
    facts = parse_json(text, _shape(), "facts file")
    if not facts and '"' in text:
        raise BadInput("not a facts file: it has none of the keys, such as os or gpus; write one with `farm probe`")
    if facts.get("format", _FORMAT) > _FORMAT:
        raise BadInput(f"its format is newer than {_FORMAT}, which this farm reads; upgrade cuda-farm")
    spelled = json.dumps(facts, ensure_ascii=False)
    if storable(spelled) != spelled or "\\u0000" in spelled:
        raise BadInput("a value holds a NUL or half a Unicode character; write the file again with `farm probe`")
    return facts


def common_facts(shards: list[Facts]) -> Facts | None:
    """Shards can run on different machines of one kind. What they disagree on is unknown."""
    if len(shards) <= 1:
        return shards[0] if shards else None
    if len({environment_from_facts("", facts) for facts in shards}) > 1:
        raise BadInput("its facts show different platforms, Pythons or GPUs; import each environment by itself")
    for gpu in (gpu for facts in shards for gpu in facts.get("gpus", ())):
        gpu.pop("uuid", None)
    first, *others = shards
    return cast(Facts, {key: value for key, value in first.items() if all(other.get(key) == value for other in others)})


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
    shards: list[Shard]
    """One for each report."""


@collector_paused()
def read_reports(path: Path) -> Imported:
    try:
        return _read(path)
    except BadInput as error:
        raise BadInput(describe((str(path),), error)) from None


def _read(path: Path) -> Imported:
    accounts: list[tuple[Format, Account]] = []
    reports, facts, own_facts = [], [], []
    shards: dict[bytes, Shard] = {}
    for trail, content in members(path):
        name, text = storable("/".join(trail) or path.name).removesuffix(".gz"), decode(content)
        try:
            if trail and is_facts_file(name, text):
                facts.append(parse_facts(text))
                continue
            found = format_of(text)
            account = found.read(text)
            if account.facts:
                own_facts.append(parse_facts(json.dumps(account.facts)))
        except BadInput as error:
            if trail and isinstance(error, NotAReport):
                continue
            raise BadInput(describe(trail, error)) from None
        account = _with_stable_ids(account)
        accounts.append((found, account))
        reports.append(RawReport(name, content))
        shards.setdefault(content, Shard(name if trail else "", found.name, account))  # A copy is no repeat.
    if not accounts:
        raise BadInput("holds no pytest JSON report, JUnit XML or pytest -v log; write one with pytest --junitxml=FILE")
    # A facts file wins: `farm probe` brings the libraries that the plugin may have lacked.
    agreed = common_facts(facts or own_facts)
    tested = reduce(Tested.joined, (account.tested for _, account in accounts))
    notes = check_shards((), shards.values()) if len(shards) > 1 else []
    account = replace(_combine(accounts, notes), tested=tested)
    return Imported(account, reports, agreed, [shards[report.content] for report in reports])


def stored_shards(contents: Iterable[bytes]) -> Iterator[Shard]:
    """Reads the reports of earlier imports again. One that only an older version could read is left out."""
    for text in map(decode, contents):
        with suppress(BadInput):
            found = format_of(text)
            yield Shard("", found.name, _with_stable_ids(found.read(text)))


def _with_stable_ids(account: Account) -> Account:
    return replace(account, results=with_stable_ids(account.results))


def _combine(accounts: list[tuple[Format, Account]], notes: list[str]) -> Account:
    accounts = sorted(accounts, key=lambda pair: FORMATS.index(pair[0]))
    results = accounts[0][1].results if len(accounts) == 1 else _merged(accounts)
    problems = list(dict.fromkeys(problem for _, account in accounts for problem in account.problems))
    if any(result.collector and _WORKER.fullmatch(result.id) for result in results):
        problems.insert(0, "xdist's workers collected different tests; give parameters a fixed order and fixed ids.")
    if not problems and _ran_nothing(results):
        problems.append("pytest ran no tests.")
    starts = [account.started_at for _, account in accounts if account.started_at]
    outlines = [outline for _, account in accounts for outline in account.outlines]
    notes = list(dict.fromkeys([*(note for _, account in accounts for note in account.notes), *notes]))
    return Account(results, problems, min(starts, default=None), outlines=outlines, notes=notes)


def _ran_nothing(results: list[Result]) -> bool:
    """Skipped modules are a full account, as in a run. An error in collection stops pytest before the other tests."""
    selected = [result for result in results if result.outcome != Outcome.DESELECTED]
    outcomes = {result.outcome for result in selected}
    return all(result.collector for result in selected) and outcomes != {Outcome.SKIPPED}


def _merged(accounts: list[tuple[Format, Account]]) -> list[Result]:
    """An id that was guessed gives way to the one that another format spells out."""
    exact = {junit.dotted(r.id): r.id for found, account in accounts if found.exact_ids for r in account.results}
    respelled = (
        account.results
        if found.exact_ids
        else [result._replace(id=exact.get(junit.dotted(result.id), result.id)) for result in account.results]
        for found, account in accounts
    )
    return merge_results(chain.from_iterable(respelled), ())
