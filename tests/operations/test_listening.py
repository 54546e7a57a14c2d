"""Which time counts towards silence. The brokers are asked at the given seconds."""

from types import SimpleNamespace

from streamdet.kafka.clock import EventClock
from streamdet.kafka.listening import SECOND, Listening


class Partition:
    live, position = True, 0
    detector = SimpleNamespace(silence=SimpleNamespace(patience=lambda: 0))

    def __init__(self):
        self.clock, self.ticks = EventClock(None, 0), []
        self.apply = self.ticks.append


def listened(looks, behind=()):
    listening, partition = Listening(), Partition()
    watch = SimpleNamespace(lag=lambda _: watch.asked // SECOND in behind)
    for look in looks:
        watch.asked = look * SECOND
        for _ in range(3):  # chores come more often than answers
            listening.tend([partition], watch, watch.asked)
    return sum(tick.listened for tick in partition.ticks) // SECOND


def test_time_spent_caught_up_counts_once():
    assert listened(range(3, 304, 3)) == 300


def test_time_spent_behind_does_not_count():
    assert listened(range(3, 304, 3), behind=range(100, 250)) == 150


def test_an_outage_does_not_count_nor_does_the_minute_after_it():
    assert listened([*range(3, 34, 3), *range(1000, 1091, 3)]) == 30 + 30
