"""Claims about accelerators that aren't NVIDIA's."""

import re
from typing import Any

from orchestrator.audit.claims.bounds import OPERATOR
from orchestrator.audit.claims.logic import Condition, Reading, Sort, Term, Wording
from orchestrator.audit.claims.vocabulary import TABLES
from orchestrator.model.facts import Facts

_NOUN = (
    r"(?: (?:gpu|device|platform|backend|build|hardware|accelerator|system|environment|runtime|stack|ci|machine|host"
    r"|node|runner|target|arch|architecture)s?){0,2}"
)
_VERSION = rf"(?:(?: version| generations?)?(?: (?:{OPERATOR}))? ?v?\d+(?:\.[\dx]+)*[epx]?[+≤]?)?"


def _wording(name: str, vendor: dict[str, Any]) -> Wording:
    def observe(facts: Facts) -> list[Reading]:
        """Never says that it is there: a tool or a build shows only that it may be."""
        tools = [(facts.get("binaries") or {}).get(tool) for tool in vendor["tools"]]
        builds = (f"{package} {version}" for package, version in (facts.get("packages") or {}).items())
        if any(tools) or any(re.search(vendor["packages"], build) for build in builds):
            return []
        if facts.get("gpus"):
            return [Reading(False, f"the GPU is {facts['gpus'][0].get('name') or 'from NVIDIA'}")]
        return [Reading(False, f"nothing for {name} is installed")] if "packages" in facts and None not in tools else []

    condition = Condition(name, f"this is {name}", f"this is not {name}", observe, avoided=f"a host without {name}")
    return Wording(
        rf"(?:{vendor['pattern']}){_VERSION}{_NOUN}", lambda _: Term(Sort.PLATFORM, condition, generation=True)
    )


WORDINGS = tuple(_wording(name, vendor) for name, vendor in TABLES["vendors"].items())
