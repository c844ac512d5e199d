"""The geometry of the charts, in the units of their SVG view boxes."""

from collections.abc import Sequence
from dataclasses import dataclass

SPARK_WIDTH, SPARK_HEIGHT, SPARK_MARGIN = 64, 16, 2
BARS_WIDTH, BARS_HEIGHT = 300, 60
FEWEST_SLOTS = 14
BAR_SHARE = 0.78
THINNEST_BAR = 1.5
"""So that one failure shows beside a thousand."""


@dataclass(frozen=True)
class Bar:
    x: float
    width: float
    y: float
    height: float


def spark(values: Sequence[int]) -> list[tuple[float, float]]:
    """Scaled from the least to the greatest, because it shows change and not size."""
    low, span = min(values), max(values) - min(values)
    step = (SPARK_WIDTH - 2 * SPARK_MARGIN) / max(len(values) - 1, 1)
    rise = (SPARK_HEIGHT - 2 * SPARK_MARGIN) / (span or 1)
    return [
        (round(SPARK_MARGIN + index * step, 1), round(SPARK_HEIGHT - SPARK_MARGIN - (value - low) * rise, 1))
        for index, value in enumerate(values)
    ]


def bars(values: Sequence[int]) -> list[Bar]:
    """From zero, with the last at the right edge."""
    slot, top = BARS_WIDTH / max(len(values), FEWEST_SLOTS), max(values, default=0)
    start = BARS_WIDTH - slot * len(values)
    heights = (round(max(value / top * BARS_HEIGHT, THINNEST_BAR), 1) if value else 0 for value in values)
    return [
        Bar(round(start + index * slot, 2), round(slot * BAR_SHARE, 2), BARS_HEIGHT - height, height)
        for index, height in enumerate(heights)
    ]
