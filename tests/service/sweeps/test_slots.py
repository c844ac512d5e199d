"""The timing of slots, against dates worked out by hand and against an oracle that walks the clock."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.config.sweeps import Sweep
from orchestrator.service.sweeps.cron import MAX_COUNTED, Due, Missed, due_slots, next_slot

MINUTE, HOUR, DAY = timedelta(minutes=1), timedelta(hours=1), timedelta(days=1)
QUARTER = 15 * MINUTE


def utc(text):
    return datetime.fromisoformat(text).replace(tzinfo=UTC)


def sweep(cron="0 2 * * *", **keys):
    return Sweep(name="nightly", cron=cron, **keys)


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        pytest.param("2027-03-27 01:30", "2027-03-28 01:00", id="a skipped time fires when the gap ends"),
        pytest.param("2027-10-30 00:30", "2027-10-31 00:30", id="a repeated time fires the first time"),
        pytest.param("2027-10-31 00:30", "2027-11-01 01:30", id="and not the second"),
        pytest.param("2027-10-31 01:10", "2027-11-01 01:30", id="nor after a start in the repeated hour"),
    ],
)
def test_daylight_saving(after, expected):
    assert next_slot(sweep("30 2 * * *", timezone="Europe/Berlin"), utc(after)) == utc(expected)


def test_only_the_newest_slot_is_caught_up_and_only_while_recent():
    settled, first, second, third = (utc(f"2027-01-0{day} 02:00") for day in (1, 2, 3, 4))
    assert due_slots(sweep(), settled, first - MINUTE) == Due()
    assert due_slots(sweep(), settled, first) == Due(first)
    assert due_slots(sweep(), settled, third + 11 * HOUR) == Due(third, Missed(first, second, 2))
    assert due_slots(sweep(), settled, third + 13 * HOUR) == Due(None, Missed(first, third, 3))
    assert due_slots(sweep(catch_up_hours=0), settled, first + MINUTE) == Due(first)
    assert due_slots(sweep(catch_up_hours=0), settled, first + HOUR) == Due(None, Missed(first, first, 1))


def test_a_busy_sweep_fires_nothing_and_is_reported_once_it_is_too_late():
    hourly, settled = sweep("@hourly", catch_up_hours=3), utc("2027-01-01 00:00")
    assert due_slots(hourly, settled, settled + 3 * HOUR, busy=True) == Due()
    late = due_slots(hourly, settled, settled + 5 * HOUR, busy=True)
    assert late == Due(None, Missed(settled + HOUR, settled + 4 * HOUR, 4))


def test_a_jump_of_decades_is_counted_only_so_far():
    now = utc("2057-01-01 00:00")
    due = due_slots(sweep("* * * * *"), utc("2027-01-01 00:00"), now)
    assert (due.fire, due.missed.last, due.missed.count) == (now, now - MINUTE, MAX_COUNTED)


CHANGES = [
    ("Europe/Berlin", "2027-03-28 01:00"),
    ("Europe/Berlin", "2027-10-31 01:00"),
    ("America/New_York", "2027-03-14 07:00"),
    ("America/New_York", "2027-11-07 06:00"),
    ("America/Santiago", "2027-09-05 04:00"),
    ("America/Santiago", "2027-04-04 03:00"),
    ("Australia/Lord_Howe", "2027-04-03 15:00"),
    ("Australia/Lord_Howe", "2027-10-02 15:30"),
    ("UTC", "2028-02-29 00:00"),
]


def oracle(zone, hour, minute, start, end):
    """Walks the clock in quarters of an hour: a slot falls when it passes a matching time for the first time."""
    slots, highest = [], start.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
    for moment in (start + QUARTER * step for step in range(1, (end - start) // QUARTER + 1)):
        wall = moment.astimezone(ZoneInfo(zone)).replace(tzinfo=None)
        passed = [highest + QUARTER * step for step in range(1, (wall - highest) // QUARTER + 1)]
        slots += [moment] * any(time.minute == minute and hour in (None, time.hour) for time in passed)
        highest = max(highest, wall)
    return slots


@settings(max_examples=200)
@given(
    change=st.sampled_from(CHANGES),
    hour=st.sampled_from([0, 1, 2, 3, 23, None]),
    minute=st.sampled_from([0, 15, 30, 45]),
    near=st.lists(st.integers(-3 * 3600, 3 * 3600), max_size=12),
    far=st.lists(st.integers(-2 * 86400, 2 * 86400), max_size=6),
    order=st.randoms(use_true_random=False),
)
def test_every_slot_is_settled_exactly_once_however_the_clock_moves(change, hour, minute, near, far, order):
    zone, middle = change[0], utc(change[1])
    entry = sweep(f"{minute} {'*' if hour is None else hour} * * *", timezone=zone, catch_up_hours=2)
    start, end = middle - 2 * DAY, middle + 2 * DAY
    expected = oracle(zone, hour, minute, start, end)
    offsets = near + far
    order.shuffle(offsets)
    fired, missed = [], []
    for now in [*(middle + timedelta(seconds=offset) for offset in offsets), end]:
        missed = [span for span in missed if span.last <= now]
        settled = max(moment for moment in [start, *fired, *(span.last for span in missed)] if moment <= now)
        due = due_slots(entry, settled, now)
        assert due.fire is None or now - 2 * HOUR <= due.fire <= now
        fired += filter(None, [due.fire])
        missed += filter(None, [due.missed])
    spans = [[slot for slot in expected if span.first <= slot <= span.last] for span in missed]
    assert [len(span) for span in spans] == [span.count for span in missed]
    assert len(set(fired)) == len(fired)
    accounted = fired + [slot for span in spans for slot in span]
    assert len(set(accounted)) == len(accounted)
    assert set(accounted) <= set(expected)
    if offsets == sorted(offsets):
        assert sorted(accounted) == expected
