import math
from random import Random

import pytest

from agenttrace_export.stats.tally import Durations


def nearest_rank(values, percent):
    return sorted(values)[math.ceil(len(values) * percent / 100) - 1]


def filled(values):
    durations = Durations()
    for value in values:
        durations.add(value)
    return durations


def lengths(number):
    random = Random(number)
    return [int(random.lognormvariate(18, 2)) for _ in range(number)]


@pytest.mark.parametrize("number", [1, 7, 10_000, 10_001, 30_000])
def test_percentiles_are_exact_and_then_within_the_stated_error(number):
    values = lengths(number)
    durations = filled(values)
    assert (len(durations), durations.exact) == (number, number <= 10_000)
    for percent in (50, 95, 99):
        expected = pytest.approx(nearest_rank(values, percent), rel=0 if durations.exact else 0.01)
        assert durations.percentile(percent) == expected


@pytest.mark.parametrize(
    "cuts", [(0, 12_000), (12_000, 24_000), (3, 20_000), (6000, 12_000), (24_000, 24_001)]
)
def test_no_way_of_merging_loses_a_value_or_changes_an_answer(cuts):
    values = sorted(lengths(25_000))
    first, second, third = (filled(values[a:b]) for a, b in zip((0, *cuts), (*cuts, None), strict=True))
    second.merge(third)
    first.merge(second)
    whole = filled(values)
    assert len(first) == len(values)
    assert [first.percentile(p) for p in (1, 50, 99)] == [whole.percentile(p) for p in (1, 50, 99)]
