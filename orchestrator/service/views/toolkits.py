"""What each environment's probe found: libraries with their routes, driver and GPUs."""

from dataclasses import dataclass

from orchestrator.dispatch.context import Farm
from orchestrator.model.facts import Facts, GpuFacts, LibraryFacts
from orchestrator.service.views.parts import JobBrief, View, job_briefs
from orchestrator.service.views.scopes import Scope, Scoped, jobs_in
from orchestrator.store import jobs


@dataclass(frozen=True)
class Toolkit:
    jobs: list[JobBrief]
    """Those of one environment whose probes agree."""
    driver: str | None
    driver_cuda: str | None
    gpus: list[GpuFacts] | None
    """Null where they are unknown."""
    libraries: dict[str, LibraryFacts | None]
    """A missing library is unknown; one that is null is absent."""


@dataclass(frozen=True)
class ToolkitsView(View):
    scope: Scoped
    libraries: list[str]
    toolkits: list[Toolkit]


def toolkits_view(farm: Farm, scope: Scope) -> ToolkitsView:
    alike: dict[tuple[str, str], Toolkit] = {}
    with farm.database.read() as connection:
        scoped, chosen = jobs_in(connection, scope)
        for brief in job_briefs(connection, chosen):
            facts = jobs.facts_of(connection, brief.id)
            found = Toolkit(
                [], facts.get("driver"), facts.get("driver_cuda"), facts.get("gpus"), facts.get("libraries", {})
            )
            alike.setdefault((brief.environment, _signature(facts)), found).jobs.append(brief)
    toolkits = [alike[key] for key in sorted(alike)]
    return ToolkitsView(scoped, list(dict.fromkeys(name for it in toolkits for name in it.libraries)), toolkits)


def _signature(facts: Facts) -> str:
    """Without paths and UUIDs, which differ from suite to suite."""
    libraries = [
        (name, it and (it.get("version"), it.get("found_via"))) for name, it in facts.get("libraries", {}).items()
    ]
    return repr((facts.get("driver"), [gpu.get("name") for gpu in facts.get("gpus", [])], libraries))
