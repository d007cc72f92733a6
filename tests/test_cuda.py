"""These need a GPU and a CUDA build of torch, and skip without. `make test-cuda` runs them on a machine's own torch."""

import shutil

import pytest

import zerowatch
from tests import jobs

pytestmark = [pytest.mark.cuda, pytest.mark.live]
# After a timeout, NCCL's watchdog would wait a minute for the ranks' dumps.
ON_GPU = {"DS_ACCELERATOR": "cuda", "PG_TIMEOUT": 25, "TORCH_NCCL_WAIT_TIMEOUT_DUMP_MILSEC": 1000}


@pytest.fixture(autouse=True, scope="module")
def _needs_a_gpu():
    if not shutil.which("nvidia-smi") or not pytest.importorskip("torch").cuda.is_available():
        pytest.skip("needs a GPU")


def run(work, *flags, world=2, **env):
    with jobs.start(work, "on_cuda.py", [*jobs.torchrun(world), "train.py", *flags], ON_GPU | env) as job:
        job.wait(120)
    print(job.console[-6000:])  # pytest shows it if the test fails
    return job


def root_cause(job):
    return jobs.explain(job.recording)["findings"][0]


def test_the_same_losses_and_no_synchronisation_added(tmp_path):
    bare, watched = run(tmp_path / "off", ZEROWATCH=None), run(tmp_path / "on")
    assert (watched.process.returncode, len(bare.losses), watched.losses) == (0, 2, bare.losses)
    assert not bare.losses[0].endswith("SYNCHRONISATIONS 0")  # DeepSpeed has its own, so they are being counted
    assert jobs.explain(watched.recording)["findings"] == []


def test_curves_are_read_from_the_device(tmp_path):
    job = run(tmp_path)
    curves = zerowatch.load(job.recording).curves.query("rank == 0")
    assert str([loss.hex() for loss in curves["loss"]]) in job.losses[0]
    assert (set(curves["tokens"]), curves["batch_hash"].nunique(), (curves["grad_norm"] > 0).all()) == ({14}, 5, True)


def test_time_is_taken_from_the_device(tmp_path):
    job = run(tmp_path, "--busy")
    steps = zerowatch.load(job.recording).usage.query("rank == 1 and step > 2")
    assert set(steps["clock"]) == {"device"} and steps["weights"].notna().any()
    assert (steps["forward"] / steps["seconds"]).median() > 0.5  # the host would see it in the optimizer's step
    assert (root_cause(job)["cause"], root_cause(job)["ranks"]) == ("straggler", [1])


def test_the_ledger_when_the_device_is_full(tmp_path):
    job = run(tmp_path, "--huge", world=1)
    recorded, top = zerowatch.load(job.recording), root_cause(job)
    assert (top["cause"], "[1048576, 4096]" in top["evidence"][0]) == ("out-of-memory", True)
    assert {"partitioned", "gradients", "optimizer"} <= set(recorded.ledger.query("pool == 'device'")["account"])
    assert recorded.peaks.query("pool == 'device'")["exact"].any()


def test_a_batch_left_on_the_cpu(tmp_path):
    top = root_cause(run(tmp_path, "--mismatch", world=1))
    assert (top["cause"], top["modules"]) == ("misplaced-input", ["embed"])
    assert top["summary"] == "an input on cpu reached a module on cuda:0"


def test_a_device_side_assert(tmp_path):
    job = run(tmp_path, "--bad-id")
    top = root_cause(job)
    assert "device-side assert" in job.console
    assert top["cause"] in ("device-error", "rank-killed")  # NCCL's watchdog may meet the error before Python does
    assert (top["ranks"], top["modules"], "CUDA_LAUNCH_BLOCKING=1" in top["fix"]) == ([1], [], True)


def test_a_timeout_is_blamed_on_the_rank_that_never_came(tmp_path):
    job = run(tmp_path, "--stuck", ZEROWATCH_STALL=10, TORCH_NCCL_TRACE_BUFFER_SIZE=200)
    top = root_cause(job)
    assert "note[rank-stalled]: rank 1" in job.console.partition("Watchdog caught collective operation timeout")[0]
    assert "Watchdog caught collective operation timeout" in job.console
    assert (top["cause"], top["ranks"], top["step"], top["confidence"]) == ("rank-stalled", [1], 3, "established")
    assert any(path.stat().st_size for path in job.recording.glob("*/rank0*/flight.json"))


def test_ranks_that_part(tmp_path):
    top = root_cause(run(tmp_path, "--short"))
    assert (top["cause"], top["ranks"], top["step"]) == ("uneven-batches", [1], 3)
