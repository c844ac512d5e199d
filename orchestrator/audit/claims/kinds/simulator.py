"""Claims about numba-cuda's simulator."""

from orchestrator.audit.claims.logic import REAL_GPU, Condition, Reading
from orchestrator.audit.claims.terms import Sort, Term, Wording
from orchestrator.model.facts import Facts


def _observe(facts: Facts) -> list[Reading]:
    simulator = facts.get("simulator")
    if simulator is None:
        return []
    return [Reading(bool(simulator), "the job ran on the simulator" if simulator else "the job used no simulator")]


SIMULATOR = Condition("the simulator", "this is the simulator", "this is not the simulator", _observe, avoided=REAL_GPU)

WORDINGS = (Wording(r"(?:cuda )?(?:simulator|cudasim|sim)(?: mode)?", lambda _: Term(Sort.PLATFORM, SIMULATOR)),)
