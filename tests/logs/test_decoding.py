"""What is read from a log's numbers and order. The logs were written, not recorded."""

import pytest

from tests.logs.reading import diagnose, root, symptoms, traceback

DEQUE = traceback("IndexError: pop from an empty deque", "train.py <module>", "/env/trl/x.py record_parameters", rank=1)
CLOSED = traceback("RuntimeError: Connection closed by peer", "train.py <module>", rank=0)
FAILED = "failed (exitcode: 1) local_rank: 0 (pid: 5)\n"


def active(whole=4096, shape="512, 8", share=1024):
    return (
        f"AssertionError: {{'id': 0, 'status': 'AVAILABLE', 'numel': {whole}, 'ds_numel': {whole}, 'ds_shape': "
        f"({shape}), 'persist': False, 'active_sub_modules': {{7}}, 'ds_tensor.shape': torch.Size([{share}])}}\n"
    )


def timeout(rank, sequence, operation="_ALLGATHER_BASE", sizes=(10, 40)):
    return (
        f"[E ProcessGroupNCCL.cpp:1] [Rank {rank}] Watchdog caught collective operation timeout: WorkNCCL(SeqNum="
        f"{sequence}, OpType={operation}, NumelIn={sizes[0]}, NumelOut={sizes[1]}, Timeout(ms)=600000)\n"
    )


def bar(step, total=90, label=""):
    return f"\r{label} 10%|#   | {step}/{total} [00:01<00:09,  1.00it/s]"


def evidence(log):
    return " ".join(root(log).evidence)


def test_a_ds_summary_gives_the_shape_and_the_number_of_ranks():
    assert "shape 512 x 8, split over 4 ranks" in evidence(active())
    assert "module 7" in evidence(active())


def test_a_padded_share_gives_no_number_of_ranks():
    assert "split over" not in evidence(active(whole=10, shape="10,", share=2))


def test_sequence_numbers_show_who_was_behind():
    log = timeout(0, 51) + timeout(1, 50) + timeout(2, 51)
    assert root(log).ranks == [0, 1, 2]
    assert "one process group: rank 1." in evidence(log)
    assert "no timeout from rank 3" in evidence(log)


def test_different_collectives_under_one_number_mean_divergence():
    assert "diverged" in evidence(timeout(0, 50) + timeout(1, 50, "ALLREDUCE"))


def test_the_rank_that_enqueued_least_is_named():
    line = "[PG 0 Rank {}] Timeout at NCCL work: 8, last enqueued NCCL work: {}, last completed NCCL work: 7.\n"
    assert "Rank 1 had enqueued 8 collectives, against 12" in evidence(line.format(0, 12) + line.format(1, 8))


@pytest.mark.parametrize(
    "report",
    [
        "- DeepSpeed version: 0.18.2",
        "deepspeed info ................... 0.18.2, unknown, unknown",
        "[Rank 0] DeepSpeed info: version=0.18.2, git-hash=unknown",
        "deepspeed                 0.18.2",
        "deepspeed==0.18.2",
    ],
)
def test_a_pasted_version_makes_the_fix_exact(report):
    assert "upgrade deepspeed 0.18.2 to 0.19.2" in root(f"{report}\n{DEQUE}").fix


@pytest.mark.parametrize("line", ["will be removed in TRL v9.0.0.", "try pip install trl==9.0.0", "needs trl>=9.0.0"])
def test_a_version_in_a_sentence_is_not_the_installed_one(line):
    assert root(f"{line}\n{DEQUE}") == root(DEQUE)


def test_a_release_with_the_fix_rules_that_cause_out():
    assert not any("TRL" in lead["summary"] for lead in root(f"trl==1.5.0\n{DEQUE}").candidates)


def test_the_step_comes_from_the_training_bar():
    assert root(bar(500, 1000, "Map:") + bar(11) + bar(12) + bar(3, total=5) + DEQUE).step == 12


def test_the_epoch_ranks_the_causes():
    assert root("{'epoch': 2.0}\n" + active()).cause == "short-accumulation-window"
    assert not any("epoch" in lead["summary"] for lead in root("{'epoch': 0.2}\n" + active()).candidates)


def test_peers_and_torchruns_root_cause_do_not_mislead():
    report = "Root Cause (first observed failure):\n[0]:\n  rank : 0 (local_rank: 0)\n  exitcode : 1 (pid: 5)\n"
    (finding,) = diagnose(CLOSED + DEQUE + FAILED + report).findings
    assert (finding.symptom, finding.ranks) == ("empty-deque", [1])
    assert '"Root Cause" names rank 0' in finding.evidence[-1]


def test_only_the_aftermath_asks_for_the_rest():
    assert "give explain the whole log" in root(CLOSED + FAILED).fix


def test_an_error_that_training_survived_is_only_a_warning():
    assert root(DEQUE + bar(1) + bar(2) + bar(3)).severity == "warning"


def test_metrics_flushed_after_a_crash_do_not_hide_it():
    assert root(DEQUE + "{'epoch': 0.1}\n{'epoch': 0.2}\n{'epoch': 0.3}\n").severity == "error"


def test_a_live_warning_does_not_hide_a_later_timeout():
    assert symptoms("zerowatch: warning[trace-thrash]: slow\n" + timeout(0, 50)) == ["collective-timeout"]


def test_a_flood_of_other_errors_does_not_hide_a_symptom():
    flood = "".join(f"[rank1]: ValueError: bad sample {number}\n" for number in range(3000))
    assert symptoms(flood + DEQUE + flood) == ["empty-deque"]


def test_a_time_limit_is_no_error():
    assert root("slurmstepd: error: *** JOB 7 ON a CANCELLED AT 2026-03-01T09:15:02 ***").cause == "job-cancelled"


@pytest.mark.parametrize(
    ("first_line", "advice"),
    [
        (
            "me@box:~$ torchrun --nproc-per-node 2 a.py 2>&1 | tee log",
            "zerowatch run -- torchrun --nproc-per-node 2 a.py",
        ),
        ("+ accelerate launch a.py --lr=1e-5", "zerowatch run -- accelerate launch a.py --lr=1e-5"),
        ("$ torchrun a.py \\", "start train.py as before"),
        ("$ torchrun a.py; echo $(date)", "start train.py as before"),
        ("zerowatch: to read this again: zerowatch explain runs/a", "zerowatch explain runs/a"),
    ],
)
def test_the_last_note_is_the_next_command(first_line, advice):
    assert diagnose(f"{first_line}\n{DEQUE}").notes[-1].endswith(advice)
