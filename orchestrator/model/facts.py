"""What a probe saw inside a job. A missing key is unknown; a library or variable that is None is absent."""

from typing_extensions import TypedDict


class GpuFacts(TypedDict, total=False):
    name: str | None
    uuid: str | None
    compute_capability: str | None
    memory_mib: int | None
    attributes: dict[str, int]


class LibraryFacts(TypedDict, total=False):
    version: str | None
    found_via: str | None
    path: str | None


class Facts(TypedDict, total=False):
    format: int
    os: str
    wsl: bool
    arch: str
    python: str
    simulator: bool
    gpus: list[GpuFacts]
    driver: str | None
    driver_cuda: str | None
    libraries: dict[str, LibraryFacts | None]
    binaries: dict[str, bool]
    packages: dict[str, str]
    pins: list[str]
    env: dict[str, str | None]
