"""Errors that are not known, and failures with no exception. Written logs are model-labelled; the others are real."""

import pytest

from tests import jobs
from tests.logs.reading import diagnose, root, symptoms, traceback

SITE = "/env/site-packages"
TRAIN = ("train.py <module>", f"{SITE}/transformers/trainer.py train")
CALL = f"{SITE}/torch/nn/modules/module.py _call_impl"
WORKER = f"{SITE}/torch/utils/data/_utils/worker.py _worker_loop"


@pytest.mark.parametrize(
    ("error", "frames", "kind", "phase"),
    [
        ("torch.OutOfMemoryError: CUDA out of memory.", [*TRAIN, CALL], "memory", "train > forward"),
        ("KeyError: 'labels'", [WORKER, "data.py __getitem__"], "data", "data"),
        ("pyarrow.lib.ArrowInvalid: column 1 is short", ["train.py main"], "data", None),
        ("requests.exceptions.ConnectionError: Max retries exceeded", ["train.py main"], "network", None),
        ("OSError: No space left", [*TRAIN, f"{SITE}/torch/serialization.py save"], "environment", "train > save"),
        ("ZeroDivisionError: division by zero", [*TRAIN, CALL, "net.py forward"], "user-code", "train > forward"),
        ("ValueError: odd", [*TRAIN, f"{SITE}/deepspeed/runtime/engine.py backward"], None, "train > backward"),
        ("torch._dynamo.exc.Unsupported: call", [*TRAIN, f"{SITE}/torch/_dynamo/exc.py unimplemented"], None, "train"),
    ],
)
def test_an_unknown_error_gets_its_rank_line_phase_and_kind(error, frames, kind, phase):
    finding = root(traceback(error, *frames, rank=5) + traceback(error, *frames, rank=2))
    assert (finding.symptom, finding.kind, finding.phase, finding.ranks) == (None, kind, phase, [2, 5])
    assert finding.sites[0].frames[0].file == [frame.split()[0] for frame in frames if SITE not in frame][-1]
    assert "Rank 5 printed it first." in finding.evidence
    assert "none of the failures that zerowatch knows" in " ".join(finding.evidence)


def test_an_error_from_a_worker_is_given_once_with_its_own_line():
    relayed = traceback("KeyError: Caught KeyError in DataLoader worker process 0.", *TRAIN)
    (finding,) = diagnose(f"{relayed}Original {traceback('KeyError: 3', WORKER, 'data.py __getitem__')}").findings
    assert finding.sites[0].frames[0].file == "data.py"


def causes(log):
    return " ".join(candidate["summary"] for candidate in root(log).candidates)


def test_what_the_log_rules_out_is_not_offered():
    flat = traceback("RuntimeError: 'weight' must be 2-D", "train.py main")
    assert "plain python" in causes(flat)
    assert "plain python" not in causes(traceback("RuntimeError: 'weight' must be 2-D", "train.py main", rank=3))
    timeout = "[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9\n"
    assert "generating" in causes(timeout)
    assert "generating" not in causes(f"zero_optimization_stage ...... 2\n{timeout}")
    model = [f"{SITE}/deepspeed/runtime/engine.py forward", f"{SITE}/transformers/models/a/modeling_a.py forward"]
    mixed = "TypeError: output tensor must have the same type as input tensor"
    assert "LoRA" in causes(traceback(mixed, model[0], f"{SITE}/peft/peft_model.py forward", model[1]))
    assert "LoRA" not in causes(traceback(mixed, *model))


@pytest.mark.parametrize(
    ("line", "symptom", "cause"),
    [
        ("[123.4] Out of memory: Killed process 4242 (python) total-vm:9kB", "sigkill", "host memory"),
        ("run.sh: line 9: 4242 Killed    python train.py", "sigkill", "an operator"),
        ("srun: error: node-3: task 5: Out Of Memory", "sigkill", "host memory"),
        ("      Reason:       OOMKilled", "sigkill", "host memory"),
        ("run.sh: line 9: 4242 Illegal instruction (core dumped) python", "fatal-signal", "another processor"),
        ("*** STEP 7.0 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO PREEMPTION ***", "scheduler-stop", "preempted"),
        ("=>> PBS: job killed: walltime 7210 exceeded limit 7200", "scheduler-stop", "time limit"),
    ],
)
def test_an_ending_from_outside(line, symptom, cause):
    log = f"step 1\n{line}\n"
    assert (diagnose(log).outcome, symptoms(log)) == ("killed", [symptom]) and cause in causes(log)


def test_what_follows_a_time_limit_is_no_fault():
    log = "*** JOB 7 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***\n"
    log += traceback("RuntimeError: DataLoader worker (pid 9) is killed by signal: Terminated.", *TRAIN)
    assert [finding.symptom for finding in diagnose(log).findings] == ["scheduler-stop"]


def metrics(*rows, **extra):
    lines = ({"loss": loss, "grad_norm": norm, **extra, "epoch": step} for step, (loss, norm) in enumerate(rows))
    return "\n".join(map(str, lines))


NAN, GOOD = float("nan"), (2.5, 3.1)


@pytest.mark.parametrize(
    ("log", "expected"),
    [
        (metrics(GOOD, *[(0.0, NAN)] * 3), ["loss-is-nan"]),
        (metrics(GOOD, *[("0", "1.414")] * 3), ["loss-is-nan"]),
        ("step 6 loss=2.5\nstep 7 loss=nan", ["loss-is-nan"]),
        (metrics(*[(0.0, 0.0)] * 3), ["loss-is-zero"]),
        (metrics(*[(2.5, NAN)] * 12), []),  # fp16 finds its scale
        (metrics(GOOD, (NAN, NAN), GOOD), []),
        (metrics(*[(0.0, 0.0)] * 9, reward=0.0), []),
        (metrics(*[(0.0, 0.37)] * 9), []),
        (metrics(GOOD, (0.001, 0.01), *[(0.0, 0.0)] * 9), []),
        (metrics(*[(2.5, 2.0)] * 9), []),  # a clipped norm
        ("{'loss': 0.0, 'grad_norm': nan}\n" * 9, ["loss-is-nan"]),
        (metrics(GOOD, (NAN, NAN)) + "\n***** train metrics *****\n  train_loss    =   0.87", ["loss-is-nan"]),
        ("iteration 7/ 90 | loss scale: 1.0 | grad norm: nan |\n" * 3, ["loss-is-nan"]),
        (metrics(GOOD) + "\nbest loss: inf -> 1.2\nValidation loss: nan", []),
        ("step 1 loss: 0.0\nreward/mean: 0.7\n" * 9, []),
    ],
)
def test_a_curve(log, expected):
    assert symptoms(log) == expected


def test_the_first_nan_is_found_in_the_middle_of_a_large_log():
    def lines(steps, loss, norm):
        return "".join(f"{ {'loss': loss, 'grad_norm': norm, 'step': step} }\n" for step in steps)

    assert root(lines(range(40_000), *GOOD) + lines(range(40_000, 99_000), 0.0, NAN)).step == 40_000


def test_a_log_that_stops_at_an_overflow():
    line = "[deepspeed] OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {0}, reducing to {0}\n"
    finding = root(line.format(65536) + line.format(32768))
    assert finding.severity == "warning" and "2 skipped steps, at a loss scale of 65,536 to 32,768" in str(finding)


def test_a_native_complaint_is_quoted():
    log = "terminate called after throwing an instance of 'std::length_error'\n  what():  vector::reserve\n"
    finding = root(log + "failed (exitcode: -6) local_rank: 1 (pid: 9)")
    assert "SIGABRT" in finding.summary and "vector::reserve" in finding.evidence[0]


@pytest.mark.live
@pytest.mark.long
@pytest.mark.parametrize(
    ("statement", "symptom", "line"),
    [
        ("ctypes.string_at(1)", "fatal-signal", 4),
        ("os.kill(os.getpid(), 9)", "sigkill", None),
        ("f = open('f', 'w+b'); f.truncate(9); m = mmap.mmap(f.fileno(), 9); f.truncate(0); m[0]", "shared-memory", 4),
        ("argparse.ArgumentParser().parse_args(['--local_rank=1'])", "argument-rejected", None),
    ],
)
def test_a_real_ending_with_no_exception(statement, symptom, line, tmp_path):
    script = "import argparse, ctypes, mmap, os, time\nif os.environ['RANK'] == '0':\n time.sleep(60)\n"
    (tmp_path / "train.py").write_text(script + statement)
    job = jobs.run(tmp_path, None, [*jobs.torchrun(), "train.py"], {"ZEROWATCH": None, "PYTHONFAULTHANDLER": 1})
    (finding,) = diagnose(job.console).findings
    assert (finding.symptom, finding.ranks) == (symptom, [] if symptom == "argument-rejected" else [1])
    assert [site.frames[0].line for site in finding.sites] == ([line] if line else [])


def test_the_footer_of_a_cuda_error_is_no_clue():
    footer = "\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."
    log = traceback(f"RuntimeError: CUDA error: uncorrectable ECC error{footer}", *TRAIN)
    assert causes(log) == "the GPU is faulty"


def test_a_thread_that_fails_after_the_end_is_only_a_remark():
    late = traceback("BrokenPipeError: [Errno 32]", "/env/lib/python3.11/threading.py _bootstrap_inner")
    assert diagnose(late).has_error and not diagnose("{'train_runtime': 9}\n" + late).findings


def test_files_that_were_passed_over_are_named(tmp_path):
    (tmp_path / "a.log").write_text("step 1")
    (tmp_path / "b.jsonl").write_text("{}")
    assert "b.jsonl" in jobs.explain(tmp_path)["notes"][0]
