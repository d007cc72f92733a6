import random

import pytest

from zerowatch._known.growth import steady_growth

NOISE = random.Random(0)


def found(level, steps=200):
    return steady_growth(range(steps), [level(step) for step in range(steps)], fewest=8)


@pytest.mark.parametrize(
    "level",
    [
        lambda step: 100,
        lambda step: 100 + 50 * (step > 120),  # one step up
        lambda step: min(step, 40),  # it levels off
        lambda step: step % 50,  # it is cleared now and then
    ],
)
def test_what_is_no_leak(level):
    assert found(level, steps=201) is None


def test_a_leak_under_batches_of_varied_size():
    assert found(lambda step: 3 * step + NOISE.uniform(0, 40)).per_step == pytest.approx(3, rel=0.1)


def test_a_leak_at_each_evaluation():
    assert found(lambda step: 100 * (step // 20)).per_step == pytest.approx(5, rel=0.2)


def test_a_leak_that_begins_late():
    growth = found(lambda step: max(0, step - 150))
    assert (growth.since_step, growth.per_step) == (pytest.approx(150, abs=5), pytest.approx(1, rel=0.15))
