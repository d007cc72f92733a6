"""The recorded curves are the job's own numbers."""

import json

import pytest

import zerowatch
from tests import jobs
from tests.expectations import check_sound, stored
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._output.terminal import render
from zerowatch._read.run import find_runs


@pytest.mark.live
def test_they_are_what_trainer_logs(saved):
    logged = [entry for entry in json.loads((saved / "state.json").read_text())["log_history"] if "loss" in entry]
    curves = zerowatch.load(saved).curves
    means = curves.groupby("step")[["loss", "grad_norm", "learning_rate"]].mean()
    assert means.index.tolist() == list(range(6))
    for name in means:
        assert means[name].tolist() == pytest.approx([entry[name] for entry in logged], rel=1e-4)
    assert set(curves["tokens"]) == {2 * 2 * 5}  # micro-batches, rows, and labels after the shift
    assert curves["batch_hash"].nunique() == 12


def test_a_plain_loop_has_them_too():
    curves = zerowatch.load(stored("healthy_fp16_curves")).curves.query("rank == 1")
    assert set(curves["tokens"]) == {14}
    assert curves["loss_scale"].iloc[0] == 2**32 and curves["loss_scale"].is_monotonic_decreasing
    assert curves["skipped"].iloc[:10].all() and not curves["skipped"].iloc[-1]
    assert 0.1 < curves["grad_norm"].iloc[-1] < 10  # without the scale


def test_a_norm_that_deepspeed_hides_is_nan():
    norms = zerowatch.load(stored("nan_stays_in_weights")).curves.query("rank == 0")["grad_norm"]
    assert norms.isna().tolist() == [False] * 2 + [True] * 4


@pytest.mark.parametrize(
    ("name", "examined", "missed"),
    [("healthy_lora_curves", "the loss", "writes to gathered weights"), ("healthy_sft", "the order", "")],
)
def test_no_fault_found_says_what_was_examined(name, examined, missed):
    diagnosis = diagnose_run(find_runs([stored(name)])[-1])
    seen, _, unseen = render(diagnosis, is_verbose=True).partition("\n  examined: ")[2].partition("not examined: ")
    assert examined in seen and missed in unseen and unseen


@pytest.mark.live
@pytest.mark.slow
def test_200_steps_of_distilgpt2_are_quiet(tmp_path):
    command = [*jobs.torchrun(), "train.py", jobs.download("distilbert/distilgpt2")]
    with jobs.start(tmp_path, "healthy_distilgpt2.py", command) as job:
        assert job.wait(1800) == 0, job.console[-3000:]
    check_sound(jobs.explain(job.recording))
    losses = zerowatch.load(job.recording).curves.groupby("step")["loss"].mean()
    assert len(losses) == 200 and losses[-50:].mean() < losses[:20].mean()
    assert "zerowatch:" not in job.console
