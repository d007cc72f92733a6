"""A loss that ends higher than it began, with no leap of the gradient to tell why."""

import random

import pytest

from tests.written import recorder_in
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._format.series import CURVES, CurvePoint
from zerowatch._read.run import find_runs

NOISE = random.Random(0)
CURVES_OF = {
    "thrown by the first updates": ([5.5, 8, 22.3], 0.5, "warning"),
    "the same at a usual rate": ([5.5, 8, 22.3], 2e-5, None),
    "one hard batch at the end": ([2, 1.9, 1.8, 9], 0.05, None),
    "a short climb": ([2 + step / 5 for step in range(12)], 2e-5, "info"),
    "a long one": ([2 + step / 20 for step in range(200)], 2e-5, "warning"),
    "a bump in the warm-up": ([2, 2.5, 3, 3, 2.6, 2.2, 2, 1.9, 1.8, 1.8], 2e-5, None),
    "noise": ([2 * NOISE.lognormvariate(0, 0.3) for _ in range(100)], 2e-5, None),
    "a loss that crosses zero": ([0.1, -0.2, 0.3, 1, 2, 3, 4, 5], 0.5, None),
}


@pytest.mark.parametrize("name", CURVES_OF)
def test_its_severity(name, tmp_path):
    losses, rate, severity = CURVES_OF[name]
    recorder = recorder_in(tmp_path)
    for step, loss in enumerate(losses):
        recorder.append(CURVES, CurvePoint(step, 0, 0, loss, 1.0, rate, None, False, 100, None))
    findings = diagnose_run(find_runs([tmp_path])[-1]).findings
    assert [each.severity for each in findings if each.cause == "loss-diverges"] == ([severity] if severity else [])
