"""What the benchmarks of one invocation share: sizes, a scratch folder and the reports made in it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from benchmarks.suites import FEWEST_TESTS, Reports, write_reports


@dataclass(frozen=True)
class Bench:
    scratch: Path
    rounds: int
    scale: float
    """Multiplies every size. The targets hold for 1."""
    durations: Path | None = None
    """A report whose tests' times are replayed."""

    def sized(self, full: int) -> int:
        return max(1, round(full * self.scale))

    def folder(self, name: str) -> Path:
        (self.scratch / name).mkdir()
        return self.scratch / name

    @cached_property
    def reports(self) -> Reports:
        return write_reports(self.folder("reports"), max(self.sized(3700), FEWEST_TESTS))
