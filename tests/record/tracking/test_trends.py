"""Curves that look alarming and are healthy, beside the nearest ones that are not."""

import math
import random

import pytest

from tests.written import read_back, recorder_in
from zerowatch._format import notes
from zerowatch._format.series import CurvePoint
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.trends import Trends

SOUND = CurvePoint(0, 0, 0, 2.0, 1.0, 1e-4, None, False, 100, None)
NOISE = random.Random(0)


def noted(folder, steps, change):
    trends = Trends(Context(recorder_in(folder)))
    for step in range(steps):
        trends.add(SOUND._replace(step=step, **(change(step) or {})), 0, 0)
    process = read_back(folder)
    spikes = ["spike" for note in process.pinned(notes.Spike) if note.is_severe]
    return [note.what for note in process.pinned(notes.Streak)] + spikes + ["rise"] * len(process.pinned(notes.Rise))


def overflowing(scale):
    return {"skipped": True, "grad_norm": math.inf, "loss_scale": scale}


HEALTHY = {
    "fp16 finds its scale": lambda step: step < 22 and overflowing(2 ** (32 - step)),
    "warm-up": lambda step: {"learning_rate": max(0, step - 1) * 1e-6},
    "a schedule with restarts": lambda step: step % 50 == 0 and {"learning_rate": 0},
    "an RL loss of zero": lambda step: {"loss": 0.0, "grad_norm": NOISE.choice([0, 0.01, 3]) if step % 4 else 1},
    "an RL loss around zero": lambda step: {"loss": NOISE.gauss(0, 1) ** 3},
    "one example a step": lambda step: {
        "loss": 3 * NOISE.lognormvariate(0, 0.4),
        "grad_norm": NOISE.lognormvariate(0, 0.7),
    },
    "a hard example late": lambda step: {"loss": 2.0 if step == 900 else 0.02 + 3 * 0.98**step},
    "one wrong label late": lambda step: (
        {"loss": 4.9, "grad_norm": 9} if step == 900 else {"loss": 0.05, "grad_norm": 1 / (1 + step)}
    ),
    "an easy first batch": lambda step: {"loss": 3.0} if step else {"loss": 0.3, "grad_norm": 0.4},
    "some masked batches": lambda step: step % 3 == 0 and {"tokens": 0},
}
FAULTY = [
    ("skipped", lambda step: step > 50 and overflowing(65536)),
    ("skipped", lambda step: overflowing(2 ** max(0, 16 - step))),
    ("zero-rate", lambda step: {"learning_rate": max(0, 500 - step) * 1e-6}),
    ("zero-norm", lambda step: {"grad_norm": 0.0}),
    ("rise", lambda step: step and {"loss": 22.3, "grad_norm": 285.0}),
    ("spike", lambda step: step == 700 and {"grad_norm": 50.0}),
]


@pytest.mark.parametrize("name", HEALTHY)
def test_healthy_curves_are_quiet(name, tmp_path):
    assert noted(tmp_path, 2000, HEALTHY[name]) == []


@pytest.mark.parametrize(("kind", "change"), FAULTY)
def test_a_fault_is_noted_once(kind, change, tmp_path):
    assert noted(tmp_path, 1000, change) == [kind]
