"""Reads the farm's waivers. Apart from the audit, so that a run can check the file without loading the rules."""

from orchestrator.config.waivers import Waiver, load_waivers, waivers_path
from orchestrator.service.farm import Farm


def read_waivers(farm: Farm) -> tuple[Waiver, ...]:
    return load_waivers(waivers_path(farm.config.folder))
