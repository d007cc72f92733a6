"""Stragglers and slowdowns in simulated times, with the noise of real machines."""

import random

import pytest

from tests.written import recorder_in
from zerowatch._diagnose.causes import slowdown, straggler
from zerowatch._diagnose.model.case import Case
from zerowatch._format.series import USAGE, StepUsage
from zerowatch._read.run import find_runs

IDLE = dict.fromkeys(StepUsage._fields, 0)


def findings(folder, world, steps, forward):
    recorders = [recorder_in(folder, rank, world) for rank in range(world)]
    for step in range(steps):
        own = [forward(rank, step) for rank in range(world)]
        for recorder, seconds in zip(recorders, own, strict=True):
            row = {"step": step, "is_whole": True, "forward": seconds, "weights": max(own) - seconds}
            recorder.append(USAGE, StepUsage(**IDLE | row))
    case = Case(find_runs([folder])[-1])
    return [(rule.CAUSE.code, finding.ranks) for rule in (straggler, slowdown) for finding in rule.survey(case)]


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize(("world", "steps"), [(2, 12), (2, 30), (4, 20), (8, 200), (64, 30)])
def test_equal_ranks_with_batches_of_varied_length(world, steps, seed, tmp_path):
    noise = random.Random(seed)
    assert findings(tmp_path, world, steps, lambda rank, step: noise.lognormvariate(0, 0.35)) == []


def test_a_throttled_host_in_a_long_run(tmp_path):
    noise = random.Random(0)
    found = findings(tmp_path, 16, 100, lambda rank, step: noise.gauss(1.25 if 4 <= rank < 8 else 1, 0.03))
    assert found == [("straggler", [4, 5, 6, 7])]


def test_a_rank_that_stalls_in_every_fourth_step(tmp_path):
    assert findings(tmp_path, 4, 40, lambda rank, step: 3 if rank == 3 and step % 4 == 0 else 1) == [("straggler", [3])]


def test_a_slow_stretch_that_passes_is_no_slowdown(tmp_path):
    assert findings(tmp_path, 2, 60, lambda rank, step: 3 if 30 < step < 50 else 1) == []
