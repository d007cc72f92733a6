"""The recorder's CUDA branches, live, on scenarios/toy_cuda.py. That device is simulated."""

import pytest

import zerowatch
from tests import jobs
from tests.catalogue import GPU
from tests.expectations import check

pytestmark = pytest.mark.live
IN_CI = ("gpu_full_in_backward", "gpu_slow_host_then_mean", "gpu_leak", "gpu_assert")


def run(warm, work, *arguments, **env):
    warm.start(jobs.TESTS / "scenarios" / "on_simulated_gpu.py", work, [*arguments, "--watch"], jobs.rank_envs(**env))
    codes, console = warm.wait(), (work / "console.log").read_text()
    assert "probe is off" not in console
    return codes, console


def steps_of(work):
    return zerowatch.load(work).usage.query("rank == 0 and finished").set_index("step")


@pytest.mark.parametrize(
    "scenario",
    [pytest.param(s, id=s.name, marks=pytest.mark.long if s.name in IN_CI else pytest.mark.slow) for s in GPU],
)
def test_memory_time_and_endings(scenario, warm, tmp_path):
    _, console = run(warm, tmp_path, *scenario.args, **scenario.env)
    assert console.count("MISUSE {}") == 2, console[-3000:]
    check(scenario, False, jobs.explain(tmp_path / "zerowatch-runs"))


@pytest.mark.parametrize("mode", ["", "deep"])
@pytest.mark.long
def test_a_capture_is_left_alone(mode, warm, tmp_path):
    codes, console = run(warm, tmp_path, "capture", ZEROWATCH=mode)
    assert (codes, console.count("MISUSE"), "in a capture" in console) == ([0, 0], 2, False), console[-3000:]
    assert ("a synchronisation" in console) == (mode == "deep")


@pytest.mark.slow
def test_a_step_of_24_000_marks_is_split_rightly(warm, tmp_path):
    assert run(warm, tmp_path, "long-step")[0] == [0, 0]
    step = steps_of(tmp_path).loc[4]
    assert (step["forward"], step["backward"]) == pytest.approx((0.16, 0.32), abs=0.01)
    assert step["other"] == pytest.approx(1.2, rel=0.2)
