"""The table of the kinds of claim. Where terms overlap, the longest wins, then the kind listed first."""

from orchestrator.audit.claims.kinds import cuda, gpu_count, gpus, packages, platform, vendors

WORDINGS = (
    *cuda.SIMULATOR_WORDINGS,
    *vendors.WORDINGS,
    *gpus.CAPABILITY_WORDINGS,
    *gpu_count.WORDINGS,
    *gpus.MEMORY_WORDINGS,
    *gpus.ATTRIBUTES_WORDINGS,
    *gpus.IMPLIED_WORDINGS,
    *cuda.DRIVER_WORDINGS,
    *cuda.TOOLKIT_WORDINGS,
    *cuda.LIBRARY_WORDINGS,
    *platform.BINARY_WORDINGS,
    *platform.PLATFORM_WORDINGS,
    *platform.VARIABLE_WORDINGS,
    *packages.WORDINGS,
)
