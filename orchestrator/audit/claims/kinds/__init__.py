"""The table of the kinds of claim. Where terms overlap, the longest wins, then the kind listed first."""

from orchestrator.audit.claims.kinds import (
    attributes,
    binaries,
    capability,
    driver,
    gpu_count,
    libraries,
    memory,
    packages,
    platform,
    simulator,
    toolkit,
    variables,
)

WORDINGS = (
    *simulator.WORDINGS,
    *capability.WORDINGS,
    *gpu_count.WORDINGS,
    *memory.WORDINGS,
    *attributes.WORDINGS,
    *driver.WORDINGS,
    *toolkit.WORDINGS,
    *libraries.WORDINGS,
    *binaries.WORDINGS,
    *platform.WORDINGS,
    *variables.WORDINGS,
    *packages.WORDINGS,
)
