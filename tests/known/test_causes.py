import pytest

from zerowatch._diagnose.causes import all_causes
from zerowatch._format import notes
from zerowatch._known.symptoms import SYMPTOMS
from zerowatch._known.warnings import all_warnings
from zerowatch._known.warnings.short_accumulation_window import step_that_will_be_missed
from zerowatch._known.warnings.zero3_not_active import stray_stage_3

TRAINER = {"batches_per_epoch": 5, "accumulation": 2, "max_steps": 6, "step": 0, "has_engine": True}
TRAINER |= {"accelerate_sets_boundary": False, "steps_at_epoch_end": True}
TRAINER |= dict.fromkeys(
    ("site", "configured_stage", "world", "class_", "batch_size", "epochs", "checkpointing", "wrapper")
)


def test_warnings_and_symptoms_name_causes_that_exist():
    named = {known.cause for symptom in SYMPTOMS.values() for known in symptom.known_causes if known.cause}
    assert named | set(all_warnings()) <= set(all_causes())


@pytest.mark.parametrize("cause", all_causes().values(), ids=all_causes())
def test_a_cause_has_a_page_and_names_symptoms_that_exist(cause):
    assert cause.title
    assert "**Fix.**" in cause.text
    assert set(cause.symptoms) <= SYMPTOMS.keys()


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
    assert step_that_will_be_missed(notes.Trainer(**TRAINER | change)) == step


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
