"""What every route can ask for: the farm, and whether its client may see raw output."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Depends, Path, Request

from dashboard.access import Access
from orchestrator.service.launching import Launcher
from orchestrator.service.opening import Farm, recover


@dataclass(frozen=True)
class Site:
    farm: Farm
    access: Access
    launcher: Launcher
    is_demo: bool = False


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site


def _farm(request: Request) -> Farm:
    farm = site_of(request).farm
    recover(farm)
    return farm


def _shows_raw(request: Request) -> bool:
    return site_of(request).access.shows_raw(request.headers)


TheFarm = Annotated[Farm, Depends(_farm)]
ShowsRaw = Annotated[bool, Depends(_shows_raw)]
RunName = Annotated[str, Path(description="An id or a label.")]
Number = Annotated[int, Path(ge=1, lt=2**63)]
