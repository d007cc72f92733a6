"""Every scenario, with what zerowatch must say about it. The expectations are model-labelled.

A scenario is a real job in scenarios/. With `--fixed` it runs without its fault. `# blame` marks a line that the
finding must point to.
"""

from dataclasses import dataclass, field

import pytest

STACKS = ("2024-10", "2025-02", "2025-11", "current")
ANY_SYMPTOM = "any"
ANY_RANKS = (-1,)  # whichever meet the fault first


@dataclass(frozen=True)
class Scenario:
    name: str
    cause: str | None = None
    prints: str | tuple[str, ...] = ""  # what proves the fault without zerowatch: this text, or one of these
    symptom: str | None = None
    script: str = ""  # if it has another name than the scenario
    args: tuple[str, ...] = ()
    stacks: tuple[str, ...] = ("current",)  # on which it fails as described; the first is its own
    pins: tuple[str, ...] = ()  # other releases, in front of the stack
    world: int = 2
    ranks: tuple[int, ...] | None = None  # default: all
    module: str | None = None  # the first that the finding names
    parameter: str | None = None
    step: int | None = None
    says: tuple[str, ...] = ()  # texts that the finding must hold
    never: tuple[str, ...] = ()  # and must not
    confidence: str = "established"
    outcome: str = "crashed"
    severity: str = "error"
    fixable: bool = True  # it has a --fixed form
    founding: bool = False  # run live by `make test-founding`
    warns: bool = False  # an early warning comes before any traceback
    env: dict[str, str] = field(default_factory=dict)
    launches_itself: bool = False  # started by plain python
    is_explained_live: bool = True  # some process of the job lives to print the explanation
    simulated: str = ""  # what stands in for the real thing, if the fault cannot be provoked on CPUs

    @property
    def file(self):
        return f"{self.script or self.name}.py"

    def is_shown_in(self, console):
        return any(text in console for text in ([self.prints] if isinstance(self.prints, str) else self.prints))

    @property
    def is_healthy(self):
        return not self.prints

    @property
    def forms(self):
        """Whether it is fixed, for each form that it has."""
        return (False, True) if self.fixable and not self.is_healthy else (False,)


ANY = STACKS[::-1]
CAN_RESUME = ANY[:2]  # an older DeepSpeed cannot load its checkpoints under this torch
TIMES_OUT_FIRST = {"PG_TIMEOUT": "6"}  # before the deadlock is proved
DEQUE = {"cause": "renumbered-while-recording", "prints": "pop from an empty deque", "symptom": "empty-deque"}
ACTIVE = {"prints": "'active_sub_modules'", "symptom": "active-sub-modules"}
DEVICE = {"prints": ("same device", "expected device", "Device Propagation"), "symptom": "cross-device"}

# fmt: off
FOUNDING = [
    Scenario("grpo_lora_deque", **DEQUE, stacks=("2025-11",), step=1, founding=True,
             says=("deepspeed 0.18.2 to 0.19.2", "trl 0.25.1 to 1.5.0", "ds3_gather_for_generation=False")),
    Scenario("unwrap_twice_deque", **DEQUE, stacks=("2024-10",), founding=True,
             says=("inside the unwrap", "and also upgrade trl 0.14.0 to 0.16.0")),
    Scenario("two_engines_deque", **DEQUE, stacks=("current", "2025-11"), founding=True, warns=True,
             says=("destroy()",)),
    Scenario("short_window", "short-accumulation-window", **ACTIVE, stacks=("2025-02",), step=3, founding=True,
             warns=True,
             module="model.embed_tokens", parameter="model.embed_tokens.weight",
             says=("5 batches", "1 of 2", "accelerate 1.4.0 to 1.8.0")),
    Scenario("gather_mid_window", "gather-before-release", **ACTIVE, script="short_window", fixable=False,
             args=("--mid-window", "--rows=24"), stacks=("2025-11", "2025-02"), module="model.embed_tokens",
             founding=True, says=("0.19.3",)),
    Scenario("gather_in_forward", "gather-while-active", **ACTIVE, stacks=ANY, module="head",
             parameter="head.weight", founding=True),
    Scenario("gather_int", "non-tensor-gather", "'int' object is not iterable", "gather-for-metrics", stacks=ANY,
             founding=True),
    Scenario("sampler_on_other_gpu", "misplaced-input", **DEVICE, world=1, module="embed_tokens", founding=True,
             says=("cuda:0", "cuda:1", "no engine"), simulated="fake tensors for two GPUs"),
    Scenario("buffer_left_on_meta", "misplaced-state", **DEVICE, stacks=ANY, module="blocks.0",
             parameter="blocks.0.table", founding=True),
    Scenario("rotary_off_by_one", "synced-generation-without-cache", "(1034) must match", "generate-off-by-one",
             stacks=("2025-11", "2025-02", "2024-10"), ranks=(1,), founding=True, says=("1034", "use_cache=True")),
    Scenario("rotary_checkpointing", "synced-generation-without-cache", "(1034) must match", "generate-off-by-one",
             script="rotary_off_by_one", args=("--cache-only",), stacks=("2024-10",), ranks=(1,), fixable=False,
             says=("checkpointing in train mode", "eval()")),
    Scenario("healthy_sft", founding=True),
    Scenario("healthy_grpo"),
    Scenario("short_window_silent", "short-accumulation-window", "'engine_steps': 5", script="short_window",
             args=("--pass-engine", "--no-blame"), stacks=("2025-02",), outcome="completed", severity="warning",
             fixable=False),
    Scenario("gather_after_backward", "gather-before-release", **ACTIVE, stacks=("2024-10", "2025-02", "2025-11"),
             module="embed", step=1, world=3),
    Scenario("gather_in_backward_hook", "gather-while-active", **ACTIVE, stacks=ANY, module="blocks.1.up",
             says=("backward",)),
    Scenario("misplaced_batch", "misplaced-input", **DEVICE, stacks=ANY, step=2, confidence="likely", says=("`mask`",)),
    Scenario("attribute_left_on_meta", "misplaced-state", **DEVICE, stacks=ANY, module="embed",
             parameter="embed.table", confidence="likely"),
    Scenario("unknown_error", None, "pop from an empty deque", stacks=ANY, module="blocks.1.down", step=2),
]

# Whether a mismatch aborts, raises or hangs is a race between gloo's threads.
MISMATCH = ("Timed out waiting", "op.preamble.length", "isagreement", "Connection closed by peer", "Connection reset")
PARTED = {"prints": MISMATCH, "symptom": ANY_SYMPTOM, "outcome": "crashed or stalled",
          "env": {"PG_TIMEOUT": "600", "ZEROWATCH_STALL": "2"}}
OLD_AND_NEW = ("current", "2024-10")
SUBGROUPS = {**PARTED, "script": "subgroups", "world": 4}
RANKS = [
    Scenario("vision_skipped", "module-divergence", **PARTED, stacks=ANY, module="vision", step=3,
             says=("rank 1 skipped vision", "dummy")),
    Scenario("vision_skipped_3", "module-divergence", **PARTED, script="vision_skipped", world=3, ranks=(1,),
             module="vision", step=3, fixable=False, says=("ranks 0,2 ran it",)),
    Scenario("vision_skipped_trainer", "module-divergence", **PARTED, world=4, ranks=(2,), module="vision", step=2),
    Scenario("experts_differ", "module-divergence", "logits are wrong", outcome="completed", severity="warning", step=2,
             stacks=OLD_AND_NEW, says=("set_z3_leaf_modules(model, [Mixture])",)),
    Scenario("wrong_head", "module-divergence", "logits are wrong", outcome="completed", severity="warning", step=3,
             says=("tasks.0", "tasks.1")),
    Scenario("persistent_heads", "module-divergence", "0.5 of heads.0", outcome="completed", severity="warning",
             step=0, says=("heads.0", "heads.1")),
    Scenario("backward_skipped", "module-divergence", **PARTED, step=2, says=("skipped a backward",)),
    Scenario("rank0_save", "subset-of-ranks", **PARTED, stacks=OLD_AND_NEW, ranks=(0,), step=3, says=("saved",)),
    Scenario("rank0_save_timeout", "subset-of-ranks", "Timed out", "collective-timeout", script="rank0_save",
             ranks=(0,), fixable=False, env=TIMES_OUT_FIRST),
    Scenario("rank0_evaluate", "subset-of-ranks", **PARTED, script="rank0_only", args=("--evaluate",), ranks=(0,),
             stacks=OLD_AND_NEW, says=("without gradients",)),
    Scenario("rank0_gather", "subset-of-ranks", **PARTED, script="rank0_only", args=("--gather",), world=3,
             ranks=(0,), fixable=False, says=("GatheredParameters",)),
    Scenario("rank0_all_reduce", "subset-of-ranks", **PARTED, script="rank0_only", args=("--reduce",), ranks=(0,),
             fixable=False, says=("all_reduce",)),
    Scenario("rank0_generate_trainer", "subset-of-ranks", **PARTED, ranks=(0,), step=2, says=("generate",)),
    Scenario("subgroups_saves", "subset-of-ranks", **SUBGROUPS, args=("--saves",), ranks=(3,), says=("saved",)),
    Scenario("subgroups_runs_out", "uneven-batches", **SUBGROUPS, args=("--runs-out",), ranks=(3,), step=2,
             fixable=False),
    Scenario("subgroups_skips", "subset-of-ranks", **SUBGROUPS, args=("--skips",), ranks=(2,), fixable=False,
             says=("(ranks 2-3)", "rank 3 began a training pass")),
    Scenario("subgroups_wrong_group", "subset-of-ranks", **SUBGROUPS, args=("--wrong-group",), ranks=(2, 3),
             fixable=False, says=("different process groups", "(ranks 2-3)", "rank 3 in the default group")),
    Scenario("uneven_batches", "uneven-batches", **PARTED, stacks=OLD_AND_NEW, ranks=(1,), step=3),
    Scenario("uneven_batches_4", "uneven-batches", **PARTED, script="uneven_batches", world=4, ranks=(3,), step=1,
             fixable=False),
    Scenario("uneven_then_guarded", "uneven-batches", **PARTED, ranks=(1,), step=3),
    Scenario("uneven_then_evaluate", "uneven-batches", **PARTED, script="uneven_then_guarded", args=("--evaluate",),
             ranks=(1,), step=3, fixable=False),
    Scenario("uneven_stream_trainer", "uneven-batches", **PARTED, ranks=(1,), step=3, says=("DataLoader",)),
    Scenario("unsynced_generate", "unsynced-generation", **PARTED, stacks=("current", "2025-02"), ranks=(1,), step=0,
             says=("synced_gpus=True",)),
    Scenario("unequal_shapes", "collective-shape-mismatch", **PARTED, step=1, says=("pad_across_processes",)),
    Scenario("sigkill", "rank-killed", "SIGKILL", "sigkill", ranks=(1,), module="blocks.1.up", step=3,
             outcome="killed", says=("resident memory",), simulated="SIGKILL for the kernel's out-of-memory killer"),
    Scenario("one_rank_aborts", "rank-killed", "SIGABRT", script="one_rank_fails", args=("--abort",), ranks=(1,),
             outcome="killed", fixable=False, step=2),
    Scenario("one_rank_raises", "rank-raised", "KeyError", script="one_rank_fails", world=3, ranks=(1,), step=2),
    Scenario("one_rank_swallows", "rank-raised", **PARTED, script="one_rank_fails", args=("--swallow",), ranks=(1,),
             fixable=False, step=2, says=("caught",)),
    Scenario("stuck_loader", "rank-stalled", "STUCK", "collective-timeout", ranks=(1,), step=3, outcome="stalled",
             severity="warning", confidence="likely", env={"PG_TIMEOUT": "600", "ZEROWATCH_STALL": "4"}),
    Scenario("stuck_until_timeout", "rank-stalled", "Timed out", "collective-timeout", script="stuck_loader",
             ranks=(1,), step=3, fixable=False),
    Scenario("cancelled", "job-cancelled", "SIGTERM", outcome="killed", severity="info"),
    Scenario("healthy_slow_rank", env={"PG_TIMEOUT": "600", "ZEROWATCH_STALL": "4"}),
]

SILENT = {"outcome": "completed", "severity": "warning"}
EMPTY = {"prints": "must be 2-D", "symptom": "partitioned-weight"}
DEEP = {"ZEROWATCH": "deep"}
CAUSES = [
    Scenario("oom_skip", "forward-interrupted", **ACTIVE, stacks=ANY, module="blocks.0", parameter="blocks.0.v",
             says=("allocate", "empty_partition_cache")),
    Scenario("backward_interrupted", "forward-interrupted", **ACTIVE, module="blocks.1.up", says=("Its backward",)),
    Scenario("model_left_on_meta", "misplaced-state", **DEVICE, world=1, parameter="norm.weight"),
    Scenario("healthy_accelerate_save", stacks=("2025-11", "current")),
    Scenario("weight_outside", "weight-used-ungathered", **EMPTY, stacks=ANY, parameter="embed.weight"),
    Scenario("error_inside_gather", None, "shapes cannot be multiplied", fixable=False),
    Scenario("hooks_never_restored", "weight-used-ungathered", **EMPTY, stacks=("2025-02",),
             says=("hooks were removed", "max_new_tokens")),
    Scenario("reward_without_engine", "model-without-engine", **EMPTY, module="model.embed_tokens",
             says=("train.py:",)),
    Scenario("deepcopy_ema", "copy-of-partitioned", "tensor a (0)", stacks=ANY, warns=True),
    Scenario("late_module", "model-changed-after-init", "ds_active_sub_modules", module="blocks.adapter", warns=True),
    Scenario("frozen_recompute", "released-during-recompute", "CheckpointError", "recompute-empty-param",
             stacks=("current", "2025-11"), says=("which are frozen", "outside the model")),
    Scenario("frozen_recompute_inside", "released-during-recompute", "CheckpointError", "recompute-empty-param",
             script="frozen_recompute", args=("--inside",), stacks=("2025-11",), module="final_norm", fixable=False,
             says=("deepspeed 0.18.2 to 0.19.3",)),
    Scenario("healthy_recompute_inside", script="frozen_recompute", args=("--inside",)),
    Scenario("empty_state_dict", "saved-partitioned", "14 of 14", **SILENT, stacks=ANY, ranks=(0,), warns=True,
             says=("model.pt",)),
    *(Scenario(f"empty_{way}", "saved-partitioned", " 0 elements", **SILENT, script="empty_pretrained", ranks=(0,),
               args=(f"--{way}",), warns=True, fixable=way == "adapter") for way in ("safetensors", "adapter")),
    Scenario("empty_pretrained", "saved-partitioned", " 0 elements", ANY_SYMPTOM, ranks=(0,), warns=True,
             outcome="completed", severity="warning", fixable=False),
    Scenario("lost_write", "lost-write", "after zeroing 4.", **SILENT, stacks=ANY, parameter="head.weight", env=DEEP,
             warns=True),
    Scenario("dtype_drift", "operand-dtypes", "same dtype", module="blocks.0", env=DEEP, confidence="likely",
             says=("dtypes first disagreed", "blocks.0.table")),
    Scenario("attribute_on_meta_deep", "misplaced-state", **DEVICE, script="attribute_left_on_meta", module="embed",
             env=DEEP, fixable=False, says=("devices first disagreed in embed",)),
    Scenario("gather_too_large", "gather-out-of-memory", "allocate memory", "oom-on-gather", says=("256.",),
             simulated="an address-space limit for a full GPU"),
    Scenario("trace_thrash", "trace-thrash", "Invalidate trace cache", "trace-cache-invalidated", outcome="completed",
             severity="info", says=("not prefetched", "blocks.")),
    Scenario("config_typo", "zero3-not-active", "stage 0", **SILENT, stacks=ANY, warns=True,
             says=("zero_optimisation",)),
    Scenario("ranks_alone", "zero3-not-active", "2 != 2 * 1 * 2", "batch-config-mismatch",
             script="not_deepspeed", warns=True,
             says=("alone",)),
    Scenario("fell_back_to_ddp", "zero3-not-active", "DistributedDataParallel", **SILENT, script="not_deepspeed",
             args=("--cpu",), warns=True, fixable=False, says=("DDP",)),
    Scenario("accelerate_fell_back", "zero3-not-active", "DistributedDataParallel", **SILENT, warns=True,
             stacks=("current", "2025-11"), says=("MULTI_CPU",)),
    *(Scenario(f"healthy_{kind}", script="healthy_trainers", args=(f"--kind={kind}",), stacks=("current", "2025-11"))
      for kind in ("dpo", "kto", "reward", "lora", "resume", "offload")),
    Scenario("healthy_grpo_deep", script="healthy_grpo", env=DEEP),
]

NCCL = {"simulated": "scenarios/toy_nccl.py for NCCL and CUDA"}
TIMED_OUT = {**NCCL, "prints": "Watchdog caught", "symptom": "collective-timeout", "step": 3}
STUCK = {**TIMED_OUT, "script": "nccl_stuck_rank", "ranks": (0,), "confidence": "possible"}
GPU_ERROR = {**NCCL, "script": "nccl_device_error", "symptom": "cuda-error", "ranks": (1,), "step": 3}
CLUSTERS = [
    Scenario("nccl_stuck_rank", "rank-stalled", **STUCK, says=("SIGABRT on rank 1 is NCCL's watchdog",)),
    Scenario("nccl_stuck_rank_3", "rank-stalled", **STUCK, world=3, fixable=False,
             env={"TORCH_NCCL_ASYNC_ERROR_HANDLING": "3"}),
    Scenario("nccl_unnamed_backend", "rank-stalled", **STUCK, args=("--no-backend",), fixable=False),
    Scenario("nccl_garbage_object", "rank-stalled", **STUCK, args=("--object",), fixable=False,
             says=("data that had never arrived",)),
    Scenario("nccl_first_barrier", "rank-stalled", "ncclUniqueId", "collective-timeout", **NCCL, ranks=(0,)),
    Scenario("nccl_skipped_block", "module-divergence", **TIMED_OUT, script="nccl_parted", module="blocks.1"),
    Scenario("nccl_left_early", "uneven-batches", **TIMED_OUT, script="nccl_parted", args=("--short",), ranks=(1,),
             fixable=False),
    Scenario("nccl_device_assert", "device-error", "device-side assert", **GPU_ERROR, says=("CUDA_LAUNCH_BLOCKING=1",)),
    Scenario("nccl_ecc_error", "device-error", "ECC", **GPU_ERROR, args=("--ecc",), confidence="likely", fixable=False,
             says=("Xid",)),
    Scenario("late_waiter", "rank-stalled", "STUCK", "collective-timeout", ranks=(0,), step=3, outcome="stalled",
             severity="warning", confidence="likely", env={"PG_TIMEOUT": "600", "ZEROWATCH_STALL": "4"}),
    Scenario("container_killed", "job-killed", "last line", outcome="killed", confidence="likely", step=3,
             is_explained_live=False, simulated="SIGKILL for a container's end", says=("memory",)),
    Scenario("own_launcher", "subset-of-ranks", "CalledProcessError", "collective-timeout", ranks=(0,), step=2,
             launches_itself=True, env=TIMES_OUT_FIRST),
    Scenario("uneven_then_setting", "uneven-batches", **PARTED, ranks=(1,), step=3, confidence="likely"),
    Scenario("rank0_functional", "subset-of-ranks", **PARTED, script="rank0_only", args=("--functional",), ranks=(0,),
             says=("all_reduce of 5",)),
    Scenario("healthy_slow_start", env={"PG_TIMEOUT": "600", "ZEROWATCH_STALL": "3"}),
    Scenario("healthy_resave"),
]

SILENT = {"outcome": "completed", "severity": "warning"}
SIZE_0 = {"prints": "tensor a (0) must match", "symptom": ANY_SYMPTOM}


def in_the_pass(mistake, cause, prints, **expected):
    expected = {"symptom": ANY_SYMPTOM, "fixable": False, **expected}
    return Scenario(mistake.replace("-", "_"), cause, prints, script="in_the_pass", args=(mistake,), **expected)


LAWS = [
    Scenario("labels_from_shard", "parameters-differ", **PARTED, parameter="head.weight", says=("[5, 32]", "[4, 32]")),
    Scenario("built_differently", "parameters-differ", "topic holds 7", **SILENT, says=("different orders", "sort")),
    Scenario("built_under_init", "parameters-differ", **PARTED, script="built_differently", args=("--under-init",),
             fixable=False),
    Scenario("subgroup_members_only", "groups-differ", "DistStoreError", ANY_SYMPTOM, says=("new_group([0])",)),
    in_the_pass("other-order", "module-divergence", MISMATCH, outcome=PARTED["outcome"], env=PARTED["env"],
                says=("different orders",)),
    Scenario("two_backwards", "second-backward", **SIZE_0, stacks=OLD_AND_NEW, says=("twice",)),
    in_the_pass("carried", "second-backward", "a second time", step=1, says=("detach",)),
    Scenario("nan_loss_replaced", "loss-without-graph", **PARTED, ranks=(1,), step=3, says=("reached no module",)),
    Scenario("cut_graph", "loss-without-graph", ("must be a scalar", "grad_fn"), stacks=OLD_AND_NEW, step=1),
    Scenario("frozen_checkpointed", "loss-without-graph", ("must be a scalar", "grad_fn"), script="cut_graph",
             args=("--frozen",), fixable=False, says=("enable_input_require_grads",)),
    Scenario("dataclass_output", "released-before-backward", "must match the size of tensor b (0)", ANY_SYMPTOM,
             stacks=OLD_AND_NEW, module="mixer", says=("of class Mixed",)),
    Scenario("leaf_takes_keywords", "released-before-backward", **SIZE_0, module="blocks.1", confidence="likely",
             fixable=False, says=("by position",)),
    in_the_pass("gathered-into-graph", "released-before-backward", "RuntimeError", confidence="likely",
                parameter="positions.weight"),
    Scenario("padding_row_under_init", "weight-used-ungathered", "IndexError", ANY_SYMPTOM, parameter="embed.weight",
             fixable=False, says=("modifier_rank=0",)),
    Scenario("xavier_under_init", "weight-used-ungathered", "Fan in and fan out", ANY_SYMPTOM, fixable=False,
             parameter="projector.weight", says=("modifier_rank=0",)),
    Scenario("merge_lora", "weight-used-ungathered", **SIZE_0, fixable=False, says=("modifier_rank=0",)),
    Scenario("zero_size_parameter", "empty-parameter", "'ds_numel': 0", "param-status", parameter="blocks.0.anchor"),
    Scenario("frozen_small_recompute", "released-during-recompute", "CheckpointError", "recompute-empty-param",
             stacks=("2025-11",), fixable=False, module="blocks.1.norm"),
    Scenario("late_dropout", "model-changed-after-init", "_in_forward", "in-forward-attribute", stacks=("2025-11",),
             fixable=False, module="blocks.2"),
    Scenario("dummy_image_dtype", "late-external-parameter", "tracing error at step", "tracing-error", step=4,
             parameter="vision.weight"),
    in_the_pass("read-on-one-rank", "late-external-parameter", MISMATCH, outcome=PARTED["outcome"], env=PARTED["env"],
                ranks=(1,), parameter="gain.weight"),
    Scenario("empty_decay_group", "optimizer-mismatch", "zip() argument 2", "empty-param-group",
             says=("param_groups[1]",)),
    Scenario("loss_outside_model", "optimizer-mismatch", "has no attribute", fixable=False, says=("[1]",)),
    Scenario("float_input_bf16", "operand-dtypes", "must have the same dtype", ANY_SYMPTOM, module="0",
             says=("input 0", "torch.bfloat16")),
    in_the_pass("float32-noise", "operand-dtypes", "RuntimeError", confidence="likely",
                says=("`h` is float32", "the root module")),
    in_the_pass("changed-view", "autograd-state", "modified inplace"),
    Scenario("actor_and_critic", "second-backward", "a second time", fixable=False, says=("two engines", "detach()")),
    Scenario("healthy_builds"),
    Scenario("token_out_of_range", "index-out-of-range", "index out of range in self", ranks=(1,), step=3,
             module="embed", says=("id 64", "65 rows")),
    in_the_pass("too-long", "index-out-of-range", "index out of range in self", module="positions",
                says=("10 tokens",)),
    in_the_pass("bad-label", "index-out-of-range", "is out of bounds", step=2, says=("64 classes",)),
    in_the_pass("in-place", "autograd-state", "modified inplace", fixable=True, says=("without DeepSpeed",)),
    in_the_pass("inference-mode", "autograd-state", "nference tensor", says=("torch.no_grad()",)),
    Scenario("resume_half_written", "checkpoint-incomplete", "_open_zipfile_reader", ranks=(1,),
             says=("zero_pp_rank_1", "resume from global_step2")),
    Scenario("resume_more_ranks", "checkpoint-mismatch", "used a DP world size of 1", "resume-failure",
             says=("ds_to_universal",)),
]
# Rebuilt from public reports.
REPORTED = [
    Scenario("accumulate_without_sync", None, "no_sync context manager", "no-sync-incompatible", confidence="possible",
             fixable=False, says=("remove no_sync",)),
    Scenario("baseline_then_train", "engine-cannot-train", "no attribute 'backward'", stacks=("2025-11",),
             fixable=False, says=("eval_on_start",)),
    Scenario("optimizer_not_handed_over", "engine-cannot-train", "DeepSpeedZeRoOffload", "no-optimizer"),
    Scenario("borrowed_trainer_config", "config-rejected", "instances of 'str' and 'int'", says=("train_batch_size",)),
    Scenario("built_before_joining", "config-rejected", "4 != 2 * 1 * 1", "batch-config-mismatch", fixable=False,
             says=("init_distributed",)),
    Scenario("offload_own_optimizer", "call-refused", "ZeRO-Offload", confidence="likely",
             says=("zero_force_ds_cpu_optimizer",)),
    Scenario("chunked_answer_loss", "module-divergence", **PARTED, module="head", step=2, fixable=False,
             args=("--no-blame",), says=("different number of times",)),
    Scenario("main_process_builds_first", "subset-of-ranks", **PARTED, ranks=(0,), fixable=False,
             says=("main_process_first()",)),
    Scenario("load_stage_one_block", "weight-used-ungathered", "size mismatch", "load-into-partitioned", fixable=False,
             says=("norm.weight",)),
    Scenario("vocabulary_from_weight", "weight-used-ungathered", "[-1, 0]", confidence="likely",
             says=("ds_shape",)),
    Scenario("touch_every_parameter", "released-before-backward", "invalid gradient", confidence="likely",
             fixable=False, args=("--no-blame",), says=("extra.text.bias",)),
    Scenario("schedule_after_initialize", "optimizer-mismatch", "is not an Optimizer", fixable=False),
    Scenario("resume_adapter_only", "checkpoint-mismatch", "Missing key(s)", fixable=False,
             says=("load_module_strict=False",)),
    Scenario("folder_named_by_clock", "checkpoint-incomplete", "but found 1 files", fixable=False,
             says=("2 different folders",)),
    Scenario("resume_from_small_checkpoint", "checkpoint-incomplete", "valid checkpoint", "resume-failure",
             fixable=False, says=("save_only_model",)),
]
SILENT = {"outcome": "completed", "severity": "warning", "warns": True}


def does_not_learn(fault, cause, prints, **expected):
    expected = {**SILENT, "fixable": False, **expected}
    return Scenario(f"learning_{fault.replace('-', '_')}", cause, prints, script="does_not_learn", args=(fault,),
                    **expected)


HEALTH = [
    Scenario("nan_on_one_rank", "not-finite", "spoilt: True", **SILENT, ranks=(1,), step=4, stacks=ANY,
             says=("ZEROWATCH=deep",)),
    Scenario("nan_stays_in_weights", "not-finite", "spoilt: True", **SILENT, stacks=("2025-11", "2024-10"), ranks=(1,),
             step=2, says=("weights hold NaN", "resume from global_step1", "0.20.3")),
    Scenario("nan_in_backward", "not-finite", "spoilt: True", **SILENT, step=3, stacks=ANY, parameter="blocks.1.scale"),
    Scenario("nan_in_backward_deep", "not-finite", "spoilt: True", **SILENT, script="nan_in_backward", step=3,
             parameter="blocks.1.scale", env={"ZEROWATCH": "deep"}, fixable=False),
    Scenario("nan_in_module", "not-finite", "spoilt: True", **SILENT, ranks=(0,), step=2, module="pool",
             env={"ZEROWATCH": "deep"}),
    Scenario("two_passes", "not-finite", "spoilt: True", **SILENT, stacks=("2025-11", "current"), ranks=(1,), step=9,
             says=("`features`",)),
    does_not_learn("bad-input", "not-finite", "went wild", ranks=(1,), step=6, says=("`features`", "skipped")),
    Scenario("every_step_skipped", "steps-skipped", "skipped 18 of 18", **SILENT, step=0, says=("bf16",)),
    Scenario("labels_all_masked", "labels-masked", "learnt nothing: True", **SILENT, step=0,
             stacks=("current", "2025-11")),
    does_not_learn("ignored-targets", "labels-masked", "block stood still"),
    does_not_learn("zero-weight", "zero-loss", "block stood still", fixable=True),
    does_not_learn("never-stepped", "zero-learning-rate", "block stood still", fixable=True),
    does_not_learn("outlier", "loss-spike", "went wild", ranks=(1,), step=10, fixable=True),
    Scenario("blocks_get_no_gradient", "no-gradient", "blocks moved: False", **SILENT, module="blocks.0.norm",
             stacks=ANY, says=("reentrant",)),
    does_not_learn("no-grad", "no-gradient", "tower stood still", module="tower", says=("no_grad",)),
    does_not_learn("detached", "no-gradient", "tower stood still", module="tower", says=("detach",)),
    Scenario("left_out_of_optimizer", "not-in-optimizer", "adapter moved: False", **SILENT, stacks=ANY,
             parameter="blocks.adapter.weight"),
    does_not_learn("unfrozen", "not-in-optimizer", "tower stood still", module="tower", says=("were frozen",)),
    does_not_learn("unused-for-a-step", "silent-upstream-bug", "no part in", stacks=("2025-11",), confidence="likely",
                   parameter="tower.weight", fixable=True, says=("0.20.2",)),
    Scenario("same_batches", "same-batches", "32 batches a rank", **SILENT),
    Scenario("merged_to_nothing", "empty-merge", "merged model has 0", **SILENT, stacks=("current", "2025-02")),
    Scenario("loaded_nothing", "weights-not-loaded", "loaded: False", **SILENT, says=("strip '_orig_mod.'",)),
    Scenario("pretrained_stays_random", "weights-not-loaded", "loaded: False", **SILENT, script="loaded_nothing",
             args=("--pretrained",), stacks=ANY, fixable=False, says=("100%",)),
    Scenario("resume_skipped", "nothing-resumed", "resumed at step 0", **SILENT, stacks=CAN_RESUME, says=("too deep",)),
    Scenario("resume_mixed_steps", "checkpoint-mixed", "Adam is at step 3", **SILENT, stacks=CAN_RESUME, ranks=(1,)),
    *(Scenario(f"healthy_{kind}_curves", script="healthy_curves", args=(kind,))
      for kind in ("fp16", "experts", "lora")),
    *(Scenario(f"healthy_{kind}", script="unusual_loops", args=(kind,))
      for kind in ("policy_gradient", "curriculum", "failed_save", "ulysses")),
]
FULL = {"prints": "can't allocate memory", "simulated": "an address-space limit for a full GPU"}
SLOW = {"prints": "trained", "outcome": "completed"}
RESOURCES = [
    Scenario("long_batch", "out-of-memory", **FULL, ranks=(1,), step=5, module="blocks.1", stacks=OLD_AND_NEW,
             says=("[2, 32000]", "[2, 64]", "optimizer state")),
    Scenario("outputs_kept", "memory-growth", **FULL, warns=True, ranks=ANY_RANKS, says=("11.", "script's own code")),
    Scenario("never_fitted", "out-of-memory", **FULL, script="does_not_fit", args=("states",), ranks=ANY_RANKS,
             fixable=False, says=("fitted", "offload_param to nvme frees 160.2 MiB")),
    Scenario("evaluation_keeps_logits", "out-of-memory", **FULL, script="does_not_fit", args=("evaluation",),
             ranks=ANY_RANKS, says=("in evaluation", "eval_accumulation_steps")),
    Scenario("loaded_whole", "loaded-whole", "whole on every rank: True", outcome="completed", severity="info",
             says=("before from_pretrained",)),
    Scenario("slow_loader", "straggler", **SLOW, severity="warning", ranks=(1,), stacks=OLD_AND_NEW,
             says=("loading data",)),
    Scenario("slow_module", "straggler", **SLOW, severity="warning", script="takes_long", args=("module",), world=3,
             ranks=(2,), module="blocks.1.down"),
    Scenario("slower_later", "slowdown", **SLOW, severity="warning", script="takes_long", args=("from-step-12",),
             step=12, says=("mostly in forward",)),
    Scenario("tiny_gathers", "zero3-overhead", **SLOW, severity="info", script="takes_long", args=("tiny-gathers",),
             says=("stage3_param_persistence_threshold",)),
    Scenario("partitioned_generation", "zero3-overhead", **SLOW, severity="info", script="takes_long", fixable=False,
             args=("generation",), says=("for each token",)),
]


def on_gpu(fault, cause, prints="out of memory", name=None, **expected):
    expected = {"symptom": ANY_SYMPTOM, "fixable": False, "simulated": "scenarios/toy_cuda.py for a GPU", **expected}
    name = name or f"gpu_{fault.replace('-', '_')}"
    return Scenario(name, cause, prints, script="on_simulated_gpu", args=(fault,), **expected)


ON_GPU = {**SLOW, "severity": "warning", "confidence": "likely", "ranks": (1,)}
ANY_RANK = {"ranks": ANY_RANKS}
GPU = [
    on_gpu("full-in-backward", "out-of-memory", **ANY_RANK, fixable=True, says=("held 68.0 GiB", "half the micro"),
           never=("expandable", "pieces")),
    on_gpu("fragments", "out-of-memory", **ANY_RANK, says=("PYTORCH_CUDA_ALLOC_CONF=expandable_segments:True",)),
    on_gpu("fragments", "out-of-memory", **ANY_RANK, name="gpu_fragments_expandable", never=("expandable",),
           env={"PYTORCH_ALLOC_CONF": "expandable_segments:True"}),
    on_gpu("other-process", "out-of-memory", **ANY_RANK, says=("Other processes held 70.0",), never=("micro-batch",)),
    on_gpu("vllm", "out-of-memory", **ANY_RANK, says=("activations 6.0 GiB", "vllm_gpu_memory_utilization")),
    on_gpu("pinning", "out-of-memory", **ANY_RANK, says=("host memory", "pin_memory"), never=("micro-batch",)),
    on_gpu("leak", "memory-growth", **ANY_RANK, warns=True, says=("3.0 GiB a step", "script's own code")),
    on_gpu("slow-host", "straggler", **ON_GPU, fixable=True, says=("script's own code",)),
    on_gpu("slow-host-then-mean", "straggler", **ON_GPU, says=("script's own code",)),
    on_gpu("slow-host-later", "slowdown", **ON_GPU | {"confidence": "established"}, step=20, never=("hot device",)),
    on_gpu("slow-device", "straggler", **ON_GPU | {"severity": "info"}, says=("backward",)),
    on_gpu("assert", "device-error", "device-side assert", ranks=(1,), step=3),
]


def uses(kind, prints, **expected):
    expected = {**SILENT, "script": "placeholders", "args": (kind,), **expected}
    return Scenario(f"placeholder_{kind}", "weight-used-ungathered", prints, **expected)


def reported(name, cause, prints, **expected):
    expected = {"symptom": ANY_SYMPTOM, "fixable": False, **expected}
    return Scenario(f"reported_{name}", cause, prints, script="reported", args=(name,), **expected)


FROM_STATE = [
    uses("initialise", "initialised: False", stacks=ANY, parameter="embed.weight", says=("13 other", "partitioned")),
    uses("decay_groups", "matrices: 0", says=("ds_shape",)),
    uses("average", "moved: False", env=DEEP, parameter="embed.weight", says=("`mul_`", "modifier_rank=0")),
    uses("clip", "clipped from 0.0", env=DEEP, says=("gradient_clipping",)),
    uses("log_norms", "norm 0.00", env=DEEP, parameter="head.weight", says=("`norm`",)),
    Scenario("healthy_placeholders", script="placeholders", args=("sound",), stacks=ANY, env=DEEP),
    Scenario("parent_reads_late", "weight-used-ungathered", "RuntimeError", ANY_SYMPTOM, step=4,
             says=("register_external_parameter",)),
    Scenario("resume_other_width", "checkpoint-mismatch", "RuntimeError", ANY_SYMPTOM, parameter="head.weight",
             says=("[64, 32] there", "[72, 32]")),
    Scenario("eval_then_train", "engine-destroyed", **EMPTY, says=("eval_on_start",), never=("being called",)),
    Scenario("padding_pass_dropped", "module-divergence", **PARTED, says=("multiply a term by 0",)),
    Scenario("reference_sync", "weight-used-ungathered", **SIZE_0, ranks=(0,), says=("not among its own",)),
    Scenario("expert_lora", "weight-used-ungathered", "tuple index out of range", ANY_SYMPTOM, stacks=("2025-11",),
             says=("peft 0.", "target_parameters")),
    Scenario("trl_older_than_deepspeed", "releases-disagree", "_register_hooks_recursively", "hook-version-skew",
             stacks=("2025-02",), pins=("deepspeed==0.16.4", "einops==0.8.2"), confidence="likely",
             says=("TRL 0.15.1 does not fit DeepSpeed 0.16.4", "0.16.0")),
    Scenario("lora_float32_adapters", "operand-dtypes", "invalid tensor type", ANY_SYMPTOM, pins=("deepspeed==0.19.2",),
             says=("autocast_adapter_dtype=False",), never=("The weights are float32",)),
    Scenario("orpo_gathers_logits", "collective-shape-mismatch", **PARTED, stacks=("2025-02",), fixable=False,
             says=("TRL 0.15", "get_batch_loss_metrics")),
    reported("distil", "model-without-engine", "must be 2-D"),
    reported("preview", "model-without-engine", "must be 2-D"),
    reported("wider_head", "weight-used-ungathered", "RuntimeError"),
    reported("weight_norm", "weight-used-ungathered", "Error"),
    reported("frozen_branch", "copy-of-partitioned", "RuntimeError", warns=True),
    reported("gates_only", "saved-partitioned", "DONE", **SILENT, ranks=(0,)),
    reported("load_empty_adapter", "saved-partitioned", "size mismatch", warns=True),
    reported("float_pixels", "operand-dtypes", "RuntimeError", says=("`pixel_values`",)),
    reported("embedding_size", "weight-used-ungathered", "ZeroDivisionError", confidence="likely"),
]


def asked(fault, cause, prints, **expected):
    expected = {**SILENT, "script": "asked_and_done", "args": (fault,), **expected}
    return Scenario(f"asked_{fault.replace('-', '_')}", cause, prints, **expected)


def post_training(fault, trainer, cause, prints, **expected):
    expected = {**SILENT, "script": "post_training", "args": (fault, f"--trainer={trainer}"), **expected}
    return Scenario(f"{trainer}_{fault.replace('-', '_')}", cause, prints, **expected)


AT_THE_END = {"warns": False}
AS_ASKED = [
    asked("steps-rarely", "accumulated-twice", "too few updates", says=("covers 4 batches, not 2",)),
    asked("divides", "accumulated-twice", "small gradients", confidence="likely", fixable=False),
    asked("adafactor", "optimizer-on-shards", "a flat state", says=("Adafactor",)),
    asked("own-schedule", "schedule-restarts", "the schedule is off", step=6),
    asked("steps-schedule", "schedule-stepped-twice", "the schedule is off"),
    asked("random-buffer", "replicas-differ", "ranks disagree", **AT_THE_END, ranks=(1,), parameter="mixing",
          confidence="likely"),
    asked("rate-by-rank", "replicas-differ", "ranks disagree", **AT_THE_END, ranks=(1,), fixable=False,
          says=("learning rate",)),
    Scenario("clipping_ignored", "setting-ignored", "its own way", **SILENT, script="trainer_settings", stacks=ANY,
             says=("max_grad_norm=0.01", "gradient_clipping")),
    Scenario("decay_ignored", "setting-ignored", "its own way", **SILENT, script="trainer_settings", fixable=False,
             args=("optimizer",), says=("weight_decay=0.1", "optimizer.params.weight_decay")),
]
POST_TRAINING = [
    post_training("bad-row", "grpo", "rank-raised", "invalid literal", outcome="crashed", severity="error",
                  **AT_THE_END, ranks=ANY_RANKS, fixable=False, says=("had got to row 5", "trainer.train_dataset")),
    post_training("equal-rewards", "grpo", "reward-never-varies", "no gradient", **AT_THE_END,
                  says=("has_answer_tag",)),
    post_training("cut-off", "grpo", "completions-cut-off", "no gradient", **AT_THE_END),
    post_training("kl", "grpo", "kl-runaway", "a wild KL"),
    post_training("same-answers", "dpo", "margin-never-moves", "no margin", **AT_THE_END),
    post_training("rate", "sft", "loss-diverges", "a higher loss", step=1, says=("2e-5",)),
    post_training("masked", "sft", "labels-masked", "no gradient", fixable=False,
                  says=("of trainer.train_dataset", "has cut nothing off")),
    post_training("evaluation", "sft", "evaluation-not-finite", "no evaluation loss", step=3,
                  stacks=("2025-11",)),
]
# fmt: on

_GROUPS = (
    FOUNDING,
    RANKS,
    CAUSES,
    CLUSTERS,
    LAWS,
    REPORTED,
    HEALTH,
    RESOURCES,
    GPU,
    FROM_STATE,
    AS_ASKED,
    POST_TRAINING,
)
SCENARIOS = {scenario.name: scenario for group in _GROUPS for scenario in group}


def sampled(names, every=1):
    """For a sweep that is slow. `make test` takes the first scenario of each cause, or of every nth."""
    firsts = list({SCENARIOS[name].cause: name for name in reversed(list(names))}.values())[::every]
    return [pytest.param(name, marks=[] if name in firsts else [pytest.mark.slow]) for name in names]
