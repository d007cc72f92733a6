"""Logged numbers that look alarming and are healthy, beside the nearest ones that are not."""

import math

import pytest

from tests.written import read_back, recorder_in
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._format import layout, notes
from zerowatch._read.run import find_runs
from zerowatch._record.tracking.doubts import Doubts

GRPO = {"loss": 0.0, "reward": 0.5, "frac_reward_zero_std": 0.2, "kl": 0.01, "completions/clipped_ratio": 0.3}
GRPO |= {f"rewards/{name}/{what}": 0.3 for name in ("format", "answer") for what in ("mean", "std")}
EQUAL = {"reward": 0.0, "frac_reward_zero_std": 1.0, "rewards/format/std": 0.0, "rewards/answer/std": 0.0}


def verdicts(folder, steps, change, every=1):
    """Of a job that is still running."""
    recorder = recorder_in(folder)
    doubts = Doubts(recorder, 0)
    for step in range(every, steps + 1, every):
        recorder.set_step(step)
        values = GRPO | (change(step) or {})
        recorder.note_aside(layout.LOGGED_FILE, notes.Logged(values=values))
        doubts.add(values)
    assert len(read_back(folder).pinned(notes.Doubt)) < 70
    findings = diagnose_run(find_runs([folder])[-1]).findings
    return {finding.cause: finding.severity for finding in findings if finding.law}


SOUND = {
    "sparse rewards": lambda step: step % 90 > 0 and EQUAL,
    "rewards that saturate late": lambda step: step > 5 and EQUAL,
    "leaps of the KL": lambda step: step % 7 < 4 and step < 290 and {"kl": 4000.0},
    "long completions at first": lambda step: step < 80 and {"completions/clipped_ratio": 1.0},
    "a slow start of DPO": lambda step: {"rewards/margins": 1e-5 * step**1.2},
}
DOUBTFUL = [
    ("reward-never-varies", lambda _: EQUAL),
    ("completions-cut-off", lambda _: {"completions/clipped_ratio": 1.0}),
    ("margin-never-moves", lambda step: {"rewards/margins": 1e-4 * math.sin(step)}),
    ("kl-runaway", lambda step: step > 4 and {"kl": 1.5**step}),
]


@pytest.mark.parametrize("name", SOUND)
def test_sound_numbers_are_quiet(name, tmp_path):
    assert verdicts(tmp_path, 300, SOUND[name]) == {}
    assert not any(note.is_lasting for note in read_back(tmp_path).pinned(notes.Doubt))


@pytest.mark.parametrize(("cause", "change"), DOUBTFUL)
@pytest.mark.parametrize(("steps", "every", "severity"), [(12, 1, "info"), (120, 1, "warning"), (120, 10, "warning")])
def test_a_doubt_becomes_a_warning_once_it_has_lasted(cause, change, steps, every, severity, tmp_path):
    assert verdicts(tmp_path, steps, change, every) == {cause: severity}


@pytest.mark.parametrize("value", [0.0, 1.0], ids=["a penalty that is never due", "full marks"])
def test_one_of_several_rewards_stays_a_remark(value, tmp_path):
    always_right = {"rewards/format/std": 0.0, "rewards/format/mean": value}
    assert verdicts(tmp_path, 300, lambda _: always_right) == {"reward-never-varies": "info"}


def test_two_high_kls_in_rare_logs_are_no_warning(tmp_path):
    assert verdicts(tmp_path, 200, lambda step: step >= 100 and {"kl": 90.0}, every=100) == {"kl-runaway": "info"}
