import pytest

from tests import jobs
from zerowatch._faults import short_window_step, stray_stage_3

TRAINER = {"batches_per_epoch": 5, "accumulation": 2, "max_steps": 6, "step": 0, "has_engine": True}
TRAINER |= {"accelerate_sets_boundary": False, "steps_at_epoch_end": True}


@pytest.mark.parametrize(
    ("change", "step"),
    [
        ({}, 3),
        ({"step": 4}, 6),
        ({"max_steps": 2}, None),
        ({"batches_per_epoch": 6}, None),
        ({"batches_per_epoch": None}, None),
        ({"accelerate_sets_boundary": True}, None),
        ({"steps_at_epoch_end": False}, None),
    ],
)
def test_the_step_at_which_a_short_window_bites(change, step):
    assert short_window_step(TRAINER | change) == step


@pytest.mark.parametrize(
    ("config", "key"),
    [
        ({"zero_optimisation": {"stage": 3}}, "zero_optimisation.stage"),
        ({"zero_stage": 3}, "zero_stage"),
        ({"deepspeed": {"zero_optimization": {"stage": 3}}}, "deepspeed.zero_optimization.stage"),
        ({"zero_optimization": {"stage": 2}, "pipeline": {"stages": 3}, "steps_per_print": 3}, None),
    ],
)
def test_a_stage_3_that_deepspeed_does_not_read(config, key):
    assert stray_stage_3(config) == key


@pytest.mark.live
def test_strict_stops_the_job_before_it_writes_empty_weights(tmp_path):
    job = jobs.run(tmp_path, "empty_state_dict.py", [*jobs.torchrun(), "train.py"], {"ZEROWATCH_STRICT": "1"})
    assert job.process.returncode == 1
    assert "EVIDENCE" not in job.console
    assert not (tmp_path / "out" / "model.pt").exists()
    assert [(f["cause"], f["severity"]) for f in jobs.explain(job.recording)["findings"]] == [
        ("saved-partitioned", "error")
    ]
