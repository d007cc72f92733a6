"""One short log for each symptom, and look-alikes. These were written, not recorded, and are model-labelled."""

import random

import pytest

from tests.logs.mangling import MANGLINGS, boxed
from tests.logs.reading import diagnose, symptoms, traceback
from zerowatch._known.symptom import ErrorText
from zerowatch._known.symptoms import SYMPTOMS, identify

ZERO = "/env/deepspeed/runtime/zero"
USER = "train.py main"
SIZES = "RuntimeError: The size of tensor a ({}) must match the size of tensor b ({}) at non-singleton dimension {}"
SHAPES = (
    "RuntimeError: size mismatch for head.weight: copying a param with shape torch.Size([{}]) from checkpoint, "
    "the shape in current model is torch.Size([{}])."
)
RECOMPUTED = "torch.utils.checkpoint.CheckpointError: recomputed metadata: {{'shape': torch.Size([{}]), 'dtype': x}}"
NO_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB"
CUDA_DIFFERS = "Installed CUDA version 12.4 does not match the version torch was compiled with 12.1"
FAN = "ValueError: Fan in and fan out can not be computed for tensor with fewer than 2 dimensions"
OVERFLOW = "OVERFLOW! Rank 0 Skipping step. Attempted loss scale: {}, reducing to 1"


def summary(status):
    return f"{{'id': 5, 'status': '{status}', 'numel': 8, 'active_sub_modules': {{3}}}}"


# fmt: off
WRITTEN = {  # symptom -> the error, and its innermost frame if it is raised
    "absurd-allocation": ("torch.OutOfMemoryError: CUDA out of memory. Tried to allocate more than 1EB memory.", USER),
    "argument-rejected": ("train.py: error: unrecognized arguments: --local_rank=1", None),
    "fatal-signal": ("[launch.py:325:sigkill_handler] ['python', 'train.py'] exits with return code = -11", None),
    "inference-tensor": ("RuntimeError: Inference tensors cannot be saved for backward.", USER),
    "meta-tensor": ("NotImplementedError: Cannot copy out of meta tensor; no data!", f"{ZERO}/x.py _post_init_method"),
    "network-error": ("NCCL WARN NET/IB: Got completion from peer 192.0.2.1<4000> with status=12", None),
    "no-optimizer": ("AttributeError: 'DeepSpeedZeRoOffload' object has no attribute 'backward'", USER),
    "not-an-engine": ("AttributeError: 'Net' object has no attribute 'save_16bit_model'", USER),
    "oom-on-load": (NO_MEMORY, "/env/transformers/modeling_utils.py from_pretrained"),
    "scheduler-stop": ("slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-02T03:04:05 DUE TO TIME LIMIT ***",
                       None),
    "shared-memory": ("RuntimeError: DataLoader worker (pid 7) is killed by signal: Bus error.", USER),
    "watchdog-stuck": ("[Rank 3] ProcessGroupNCCL's watchdog got stuck for 480 seconds without making progress", None),
    "weights-missing": ("Some weights were not in the checkpoint and are newly initialized: "
                        "['model.layers.0.mlp.weight']", None),
    "wrong-gpu": ("RuntimeError: CUDA error: invalid device ordinal", USER),
    "active-sub-modules": (f"AssertionError: {summary('AVAILABLE')}", f"{ZERO}/partition_parameters.py free_param"),
    "already-in-registry": (f"RuntimeError: {summary('INFLIGHT')} already in registry", USER),
    "backward-size-zero": (SIZES.format(0, 64, 1), "/env/torch/autograd/graph.py _engine_run_backward"),
    "batch-config-mismatch": ("AssertionError: train_batch_size is not equal to micro_batch_per_gpu * x", USER),
    "collective-timeout": ("[Rank 3] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=9", None),
    "cross-device": ("RuntimeError: Expected all tensors to be on the same device, but found two", USER),
    "cuda-error": ("torch.AcceleratorError: CUDA error: an illegal memory access was encountered", USER),
    "device-map-rejected": ("ValueError: DeepSpeed Zero-3 is not compatible with passing a `device_map`.", USER),
    "dtype-mismatch": ("TypeError: output tensor must have the same type as input tensor", USER),
    "empty-checkpoint": (SHAPES.format("0", "10, 4"), USER),
    "empty-deque": ("IndexError: pop from an empty deque", f"{ZERO}/coordinator.py record_parameters"),
    "empty-param-group": ("ValueError: zip() argument 2 is longer than argument 1", "lr_scheduler.py _update_lr"),
    "gather-for-metrics": ("TypeError: 'int' object is not iterable", "operations.py _gpu_gather_object"),
    "generate-off-by-one": (SIZES.format(12, 13, 2), "modeling_llama.py apply_rotary_pos_emb"),
    "grad-reduced-twice": ("AssertionError: The parameter 4 has already been reduced.", USER),
    "hook-version-skew": ("AttributeError: 'Linear' object has no attribute 'ds_grads_remaining'", USER),
    "in-forward-attribute": ("AttributeError: 'dict' object has no attribute '_in_forward'", USER),
    "inflight-params": (f"RuntimeError: still have inflight params [{summary('AVAILABLE')}]", USER),
    "init-on-partitioned": (FAN, "modeling_siglip.py _init_weights"),
    "load-into-partitioned": (SHAPES.format("10, 4", "0"), USER),
    "loss-scale-overflow": ("Exception: Current loss scale already at minimum - cannot decrease scale", USER),
    "no-sync-incompatible": ("AssertionError: no_sync context manager is incompatible with gradient partitioning",
                             USER),
    "oom-on-gather": (NO_MEMORY, f"{ZERO}/partition_parameters.py _allgather_params"),
    "op-build-failure": (f"Exception: {CUDA_DIFFERS}, unable to compile", USER),
    "param-status": (f"AssertionError: {summary('INFLIGHT')}", f"{ZERO}/coordinator.py fetch_sub_module"),
    "partitioned-weight": ("RuntimeError: 'weight' must be 2-D", USER),
    "prefetch-bucket-float": ("ValidationError: 1 error\nstage3_prefetch_bucket_size\nInput should be a valid integer",
                              USER),
    "rank-disagreement": ("RuntimeError: disagreement between rank0 and rank1: rank0: [1], rank1: [2]", USER),
    "recompute-empty-param": (RECOMPUTED.format(0), USER),
    "resume-failure": ("ZeRORuntimeException: The checkpoint being loaded used a DP world size of 4 but", USER),
    "sigkill": ("[launch.py:325:sigkill_handler] ['python', 'train.py'] exits with return code = -9", None),
    "trace-cache-invalidated": ("Invalidate trace cache @ step 2: expected module 3, but got module 9", None),
    "tracing-error": (f"RuntimeError: tracing error at step 6: {summary('AVAILABLE')}", USER),
    "upstream-bug": ("TypeError: unsupported operand type(s) for /: 'NoneType' and 'int'",
                     "engine.py _backward_prologue_per_tensor"),
}
UPSTREAM = [  # the error, its frame, and the release that ends it
    ("RuntimeError: Failed to apply weight conversion", USER, "transformers 5.2.0"),
    (*WRITTEN["upstream-bug"], "deepspeed 0.18.4"),
    ("AttributeError: 'NoneType' object has no attribute 'numel'", f"{ZERO}/stage3.py reduce", "deepspeed 0.18.5"),
    ("RuntimeError: expected param {'id': 3} to be inflight", USER, "deepspeed 0.17.5"),
    ("RuntimeError: start (0) + length (9) exceeds dimension size (4).", "ds_to_universal.py main", "deepspeed 0.18.0"),
    ("FileNotFoundError: [Errno 2] No such file or directory: 'out/step9_universal/"
     "zero_pp_rank_2_mp_rank_00_model_states.pt'", USER, "deepspeed 0.18.0"),
    ("IndexError: start out of range", f"{ZERO}/x.py _partition_param_sec", "deepspeed 0.19.5"),
    ("IndexError: tuple index out of range", "peft/tuners/lora/layer.py _get_in_out_features", "peft 0.21.0"),
]
# fmt: on

LOOK_ALIKES = {
    "the user's own deque": traceback("IndexError: pop from an empty deque", USER),
    "the user's own int": traceback("TypeError: 'int' object is not iterable", USER),
    "the user's own zip": traceback("ValueError: zip() argument 2 is longer than argument 1", USER),
    "the user's own initialiser": traceback(FAN, "net.py _init_weights"),
    "a resized vocabulary": traceback(SHAPES.format("10, 4", "12, 4"), USER),
    "lengths far apart": traceback(SIZES.format(12, 24, 2), "modeling_llama.py apply_rotary_pos_emb"),
    "an empty tensor in forward": traceback(SIZES.format(0, 64, 1), USER),
    "another recomputed shape": traceback(RECOMPUTED.format(7), USER),
    "activations too large": traceback(NO_MEMORY, "modeling_llama.py forward"),
    "a printed setting that names gathers": f"allgather_bucket_size=500000000\n{NO_MEMORY}",
    "an FSDP weight": traceback("RuntimeError: 'weight' must be 2-D", "/env/torch/distributed/fsdp/run.py forward"),
    "an accepted CUDA version": f"{CUDA_DIFFERS} but since the APIs are compatible, accepting this combination",
    "a skipped CUDA check": f"DeepSpeed Op Builder: {CUDA_DIFFERS}.Detected `DS_SKIP_CUDA_CHECK=1`: Allowing this",
    "another library's extension": traceback("RuntimeError: Error building extension 'wkv'", f"{ZERO}/x.py forward"),
    "an early overflow": OVERFLOW.format(65536) + "\n{'loss': 2.5, 'epoch': 0.1}",
    "another signal": "[launch.py:325:sigkill_handler] ['python', 'train.py'] exits with return code = -15",
    "a new head": "Some weights were not in the checkpoint and are newly initialized: ['score.weight']\nstep 1",
    "a new adapter": "model.layers.{0...3}.q_proj.lora_A.weight | MISSING |",
    "a meta tensor without DeepSpeed": traceback("NotImplementedError: Cannot copy out of meta tensor", USER),
    "a quoted raise": '    raise RuntimeError(f"still have inflight params {x}")\nNameError: no x',
    "a neighbouring assertion": "    43     assert len(set(t.dtype for t in tensors)) == 1\n--> 44 f()\nAssertionError",
}


def written(code):
    error, frame = WRITTEN[code]
    return traceback(error, USER, frame, rank=1) if frame else f"{error}\n"


def test_every_symptom_has_a_log():
    assert WRITTEN.keys() == {code for code, symptom in SYMPTOMS.items() if symptom.signatures}


@pytest.mark.parametrize(("error", "frame", "release"), UPSTREAM)
def test_an_upstream_bug_is_offered_alone_with_its_release(error, frame, release):
    (candidate,) = diagnose(traceback(error, USER, frame)).findings[0].candidates
    assert f"use {release} or later" in candidate["fix"]


@pytest.mark.parametrize("code", WRITTEN)
def test_a_symptom_is_named_however_it_is_printed(code):
    assert [finding.symptom for finding in diagnose(written(code)).findings] == [code]
    for mangle in (mangle for mangle in MANGLINGS if mangle is not boxed or WRITTEN[code][1]):
        assert symptoms(mangle(written(code), random.Random(code))) == [code], mangle.__name__


@pytest.mark.parametrize("code", WRITTEN)
def test_a_recorded_exception_gets_the_same_name(code):
    error, frame = WRITTEN[code]
    assert identify(ErrorText.of(error, traceback("", frame or USER))) is SYMPTOMS[code]


@pytest.mark.parametrize("code", sorted(WRITTEN.keys() - {"scheduler-stop"}))
def test_a_symptom_is_found_in_the_middle_of_a_large_log(code):
    filler = ("nothing to see " * 100 + "\n") * 1200
    assert symptoms(filler + written(code).replace("Traceback", "") + filler) == [code]


@pytest.mark.parametrize("name", LOOK_ALIKES)
def test_a_look_alike_is_not_claimed(name):
    assert symptoms(LOOK_ALIKES[name]) == []


def test_a_bare_assertion_is_named_by_its_source_line():
    log = traceback(
        "    assert len(set(t.dtype for t in tensors)) == 1\nAssertionError", f"{ZERO}/stage3.py defragment"
    )
    assert [finding.symptom for finding in diagnose(log).findings] == ["dtype-mismatch"]


def test_an_ambiguous_line_without_frames_asks_for_them():
    (finding,) = diagnose("IndexError: pop from an empty deque").findings
    assert finding.symptom is None
    assert "could be empty-deque" in finding.evidence[-1]


def test_a_falling_loss_scale_is_only_a_warning():
    (finding,) = diagnose(OVERFLOW.format(2)).findings
    assert (finding.symptom, finding.severity) == ("loss-scale-overflow", "warning")


def test_a_wait_for_the_nccl_id_is_read_as_a_late_rank_0():
    error = (
        "torch.distributed.DistBackendError: [1] is setting up NCCL communicator and retrieving ncclUniqueId from [0] "
        "via c10d key-value store by key '0', but store->get('0') got error: wait timeout after 600000ms"
    )
    top = diagnose(traceback(error, USER, rank=1)).findings[0]
    assert (top.symptom, top.cause, top.confidence) == ("collective-timeout", "rank-stalled", "likely")
    assert "rank 0: it is late" in " ".join(top.evidence)
