"""The split of a step's time, against sleeps that a real job plants in each part."""

import json

import pytest

import zerowatch
from tests import jobs
from tests.expectations import stored
from zerowatch._cli import main

SLEEPS = {"data": 0.6, "forward": 0.4, "backward": 0.9, "optimizer": 0.5, "generation": 0.8, "evaluation": 0.7}
SLEEPS |= {"saving": 0.6, "other": 0.3, "weights": 0.6, "reducing": 0.4}


@pytest.mark.live
@pytest.mark.slow
def test_sleeps_are_attributed_to_within_two_points(warm, tmp_path):
    warm.start(jobs.TESTS / "scenarios/sleeps_in_each_part.py", tmp_path, [json.dumps(SLEEPS)], jobs.rank_envs())
    assert warm.wait() == [0, 0], (tmp_path / "console.log").read_text()[-3000:]
    steps = zerowatch.load(tmp_path).usage.query("rank == 0 and finished and step > 0")
    shares = {part: (steps[part] / steps["seconds"]).median() for part in SLEEPS}
    true = {part: seconds / sum(SLEEPS.values()) for part, seconds in SLEEPS.items()}
    assert shares == pytest.approx(true, abs=0.02)


@pytest.mark.live
def test_the_parts_add_up_to_the_time_between_steps(saved):
    steps = zerowatch.load(saved).usage.query("rank == 1")
    between = steps["time"].diff().dt.total_seconds()
    assert steps["seconds"][1:].tolist() == pytest.approx(between[1:].tolist(), abs=0.02)
    assert (steps["saving"] > 0).tolist() == [False, False, True, False, True, False, True]
    assert set(steps["clock"]) == {"host"} and not steps["finished"].iloc[-1]


def test_the_ledger_at_a_failure_and_the_peaks():
    run = zerowatch.load(stored("never_fitted"))
    ledger = run.ledger[run.ledger["rank"] == run.findings[0].ranks[0]].set_index("account")["bytes"]
    half_the_model = run.parameters.drop_duplicates("ds_id")["elements"].sum() * 4 / 2
    assert ledger["partitioned"] == half_the_model <= ledger["gradients"]  # which may be on their way, and whole
    peaks = zerowatch.load(stored("evaluation_keeps_logits")).peaks.query("rank == 0")
    assert peaks.loc[peaks["bytes"].idxmax(), "part"] == "evaluation"


@pytest.mark.parametrize(
    ("name", "texts"),
    [
        ("slow_loader", ["by the host's clock", "loading data", "optimizer state", "warning[straggler]"]),
        ("outputs_kept", ["grew by 11.", "error[memory-growth]"]),
        ("tiny_gathers", ["gathers of under 100,000 elements"]),
        ("releases/8c2509b", ["no whole step is recorded", "no ledger is recorded"]),
    ],
)
def test_the_profile(name, texts, capsys):
    assert main(["profile", str(stored(name))]) == 0
    said = capsys.readouterr().out
    assert [text for text in texts if text not in said] == []
