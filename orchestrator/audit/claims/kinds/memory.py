"""Claims about a GPU's memory. An amount that doesn't say "GPU" may be the host's, and isn't read."""

import re

from orchestrator.audit.claims.bounds import AFTER, BEFORE, OPERATOR, sort_of, written_operator
from orchestrator.audit.claims.devices import each_gpu
from orchestrator.audit.claims.logic import Condition, Reading, negate
from orchestrator.audit.claims.terms import Term, Wording
from orchestrator.model.facts import GpuFacts

POWERS = {"M": 2, "G": 3, "T": 4}


def _read(match: re.Match[str]) -> Term:
    prefix, amount = match["prefix"].upper(), float(match["amount"])
    least, most = (amount * base ** POWERS[prefix] / 2**20 for base in (1000, 1024))
    only_free_counts = re.search("free|available", match[0], re.IGNORECASE)

    def observe(name: str, gpu: GpuFacts) -> Reading:
        total = gpu.get("memory_mib")
        if total is None:
            return Reading(None)
        # Authors write GB for both units, and the facts don't say how much was free.
        undecided = total >= least and (total <= most or only_free_counts)
        return Reading(None if undecided else total >= least, f"{name} has {total} MiB")

    size = f"{amount:g} {prefix}B"
    met, unmet = f"the GPU has {size} or more", f"the GPU has less than {size}"
    enough = Condition(f"a GPU with {size}", met, unmet, lambda facts: each_gpu(facts, observe), simulated=True)
    operator = written_operator(match) or ">="
    return Term(sort_of(operator), negate(enough) if operator.startswith("<") else enough)


_AMOUNT = rf"~?(?P<amount>\d{{1,7}}(?:\.\d{{1,3}})?)\+? ?(?P<prefix>[MGT])i?B{AFTER}"
_STATE = r"(?:(?:free|available|total) )?"
_MEMORY = rf"{_STATE}(?:(?:gpu|device|cuda|video) {_STATE}(?:memory|ram|mem)|vram|hbm)"

WORDINGS = (
    Wording(rf"{BEFORE}{_AMOUNT} (?:of )?(?:{_MEMORY}|gpu)", _read),
    Wording(rf"{_MEMORY}(?: is| of)?(?: (?P<between>{OPERATOR}))? {_AMOUNT}", _read),
    Wording(
        rf"(?:gpu|device)s? (?:with|has) {BEFORE}{_AMOUNT}(?: (?:of )?(?:{_MEMORY}|{_STATE}(?:memory|ram)))?", _read
    ),
)
