"""The rows that benchmarks yield, and the Markdown table that shows them."""

from collections.abc import Iterable
from typing import NamedTuple

from benchmarks.measuring import Sample

TIMES = "\N{MULTIPLICATION SIGN}"
HEADINGS = ("What", "Against", "Measured", "Result", "By CPU time", "Target", "Met")


class Row(NamedTuple):
    what: str
    against: str
    measured: str
    result: str
    by_cpu: str = ""
    target: str = ""
    met: bool | None = None


def at_most(limit: float, what: str, own: Sample, against: str, other: Sample) -> Row:
    wall, cpu = own.wall / other.wall, own.cpu / other.cpu
    ratios = f"{wall:.2f}{TIMES}", f"{cpu:.2f}{TIMES}"
    return Row(what, against, both(own.wall, other.wall), *ratios, f"at most {limit:g}{TIMES}", wall <= limit)


def faster(target: float, what: str, own: Sample, against: str, other: Sample) -> Row:
    gain = other.wall / own.wall
    result, aim = f"{gain:.2f}{TIMES} as fast", f"{target:g}{TIMES} as fast"
    return Row(what, against, both(own.wall, other.wall), result, target=aim, met=gain >= target)


def under(limit: float, what: str, amount: float, unit: str) -> Row:
    return Row(what, "", "", f"{amount:.0f} {unit}", target=f"under {limit:g} {unit}", met=amount < limit)


def both(own: float, other: float) -> str:
    return f"{duration(own)} / {duration(other)}"


def duration(seconds: float) -> str:
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def markdown(rows: Iterable[Row]) -> str:
    verdicts = {True: "yes", False: "**no**", None: ""}
    lines = [HEADINGS, ("---",) * len(HEADINGS), *((*row[:-1], verdicts[row.met]) for row in rows)]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)
