"""What a job resolved to. The same lock gives the same environment and the same tests."""

from pathlib import Path

from pydantic import Field

from orchestrator.model.value import Value


class Source(Value):
    """A frozen copy of a suite's tests in the farm's cache."""

    folder: Path
    """The root of the checkout; the suite's `subdir` lies under it."""
    digest: str
    """Of the content."""
    revision: str | None = None
    """The git commit, where there is one."""


class Lock(Value):
    key: str
    """A digest of all that the environment is built from: its cache key."""
    packages: dict[str, str] = Field(default_factory=dict)
    conda: dict[str, str] = Field(default_factory=dict)
    base_image: str | None = None
    source: Source | None = None
    notes: tuple[str, ...] = ()
    """Choices made on the user's behalf, shown with the job."""
