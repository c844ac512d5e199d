"""Takes out of node ids what changes from machine to machine and from run to run."""

import re
from collections import Counter

from orchestrator.ingest.merge import merge_results
from orchestrator.ingest.text import storable
from orchestrator.model.results import Result

_ADDRESS = re.compile(r"(?<= at )0x[0-9a-fA-F]{6,16}\b|\b0x(?:7[0-9a-f]|5[5-9a-f])[0-9a-f]{9}[08]\b")
_INSTALLED = re.compile(r"(?:^|/)(?:site|dist)-packages/")
_UNSTABLE = re.compile(r"0x|\\|-packages/|@|[\0\ud800-\udfff]")


def with_stable_ids(results: list[Result]) -> list[Result]:
    """Ids that differed only by an address are numbered in the order in which they ran."""
    seen: Counter[str] = Counter()
    stable = []
    for result in results:
        if _UNSTABLE.search(result.id):
            test, addresses = _ADDRESS.subn("0x...", _portable(result.id))
            seen[test] += bool(addresses)
            result = result._replace(id=f"{test}#{seen[test]}" if seen[test] > 1 else test)
        stable.append(result)
    return merge_results(stable, ())


def _portable(test: str) -> str:
    file, separator, names = storable(test).partition("::")
    if names.rfind("@") > names.rfind("]"):  # xdist's loadgroup appends the group.
        names = names.rpartition("@")[0]
    return _INSTALLED.split(file.replace("\\", "/"))[-1] + separator + names
