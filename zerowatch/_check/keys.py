"""Keys that are misspelt, misplaced or malformed."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator

from zerowatch._check.configs import Config
from zerowatch._check.environment import installed_source
from zerowatch._check.job import Job, whole
from zerowatch._diagnose.findings.finding import Finding, Frame, Site
from zerowatch._known.causes import zero3_not_active

_TOP = """
    activation_checkpointing aio amp autotuning bf16 bfloat16 checkpoint comet comms_logger
    communication_data_type compile compression_training csv_monitor curriculum_learning data_efficiency
    data_types dataloader_drop_last disable_allgather dump_state elasticity flops_profiler fp16
    gradient_accumulation_steps gradient_clipping gradient_predivide_factor hybrid_engine memory_breakdown
    optimizer pipeline prescale_gradients scheduler seq_parallel_communication_data_type sequence_parallel_size
    sparse_attention sparse_gradients steps_per_print tensor_parallel tensorboard torch_autocast
    train_batch_size train_micro_batch_size_per_gpu wall_clock_breakdown wandb zero_allow_untested_optimizer
    zero_force_ds_cpu_optimizer zero_optimization
"""
_ZERO = """
    allgather_bucket_size allgather_partitions allgather_sequential compute_grad_norm contiguous_gradients
    cpu_offload cpu_offload_param cpu_offload_use_pin_memory elastic_checkpoint enable_sanity_checks
    gather_16bit_weights_on_model_save ignore_unused_parameters leaf_module legacy_stage1 load_from_fp32_weights
    log_trace_cache_warnings max_live_parameters max_reuse_distance memory_efficient_linear
    mics_hierarchical_params_gather mics_shard_size model_persistence_threshold module_granularity_threshold
    offload_optimizer offload_param overlap_comm override_module_apply param_persistence_threshold
    parameter_alignment pipeline_loading_checkpoint prefetch_bucket_size reduce_bucket_size reduce_scatter
    reflow retain_gpu_grad_partition_until_step round_robin_gradients save_muon_momentum_buffer_in_memory stage
    stage3_allgather_sequential stage3_gather_16bit_weights_on_model_save
    stage3_gather_fp16_weights_on_model_save stage3_max_live_parameters stage3_max_reuse_distance
    stage3_model_persistence_threshold stage3_module_granularity_threshold stage3_param_persistence_threshold
    stage3_prefetch_bucket_size stage3_use_all_reduce_for_fetch_params sub_group_size
    use_all_reduce_for_fetch_params use_multi_rank_bucket_allreduce zenflow zero_hpz_partition_size
    zero_quantized_gradients zero_quantized_nontrainable_weights zero_quantized_weights
"""
_OFFLOAD = """
    device nvme_path buffer_count buffer_size max_in_cpu pin_memory pipeline_read pipeline_write fast_init ratio
    super_offload cpuadam_cores_perc
"""
_ACCELERATE = """
    zero_stage gradient_accumulation_steps gradient_clipping offload_optimizer_device offload_param_device
    offload_optimizer_nvme_path offload_param_nvme_path zero3_init_flag zero3_save_16bit_model deepspeed_config_file
    deepspeed_multinode_launcher deepspeed_hostfile deepspeed_exclusion_filter deepspeed_inclusion_filter
    deepspeed_moe_layer_cls_names
"""
# Only those that bear on ZeRO: a script can add any arguments of its own.
_TRAINER = """
    per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps gradient_checkpointing
    gradient_checkpointing_kwargs activation_checkpointing activation_checkpointing_kwargs deepspeed num_generations
    num_generations_eval ds3_gather_for_generation dataloader_drop_last eval_accumulation_steps
"""


def _section(config: Config, path: str) -> list[str]:
    section = config.get(path) if path else config.values
    return [str(key) for key in section] if isinstance(section, dict) else []


def _closest(key: str, known: Collection[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower().replace("-", "_"), known, 1, cutoff)), None)


def _ignored(
    config: Config, path: str, known: str, source: str, consequence: str, cutoff: float, reported: str | None = None
) -> Iterator[Finding]:
    """Where unknown keys are allowed, only one that is close to a known key is suspect."""
    for key in _section(config, path):
        is_read = key in known.split() or f'"{key}"' in source
        if not is_read and key != reported and (meant := _closest(key, known.split(), cutoff)):
            loses_stage_3 = meant == "zero_stage" and whole(config.get(f"{path}.{key}")) == 3
            yield Finding(
                f"{key} is not a key that is read; {meant} is",
                cause=zero3_not_active.CAUSE.code if loses_stage_3 else None,
                severity="warning",
                confidence="likely",
                sites=[config.site(f"{path}.{key}".lstrip("."))],
                evidence=[consequence],
                fix=f"write {meant}",
            )


def _refused(job: Job, path: str, known: str, file: str) -> Iterator[Finding]:
    source = installed_source("deepspeed", file) if job.is_deepspeed_local else None
    for key in _section(job.deepspeed, path):
        is_known = (
            re.search(rf'^    {re.escape(key)}:|alias="{re.escape(key)}"', source, re.MULTILINE)
            if source
            else key in known.split()
        )
        meant = None if key in known.split() else _closest(key, known.split(), 0.7)
        if not is_known and (source or meant):
            yield Finding(
                f"DeepSpeed {job.versions['deepspeed'] + ' ' if source else ''}has no key {key} in {path}",
                confidence="established" if source else "likely",
                sites=[job.deepspeed.site(f"{path}.{key}")],
                evidence=["It refuses unknown keys there, with a ValidationError when the engine is built."],
                fix=f"write {meant}" if meant else "remove it, or use a DeepSpeed that has it",
            )


def findings(job: Job) -> Iterator[Finding]:
    deepspeed = job.deepspeed
    stray = zero3_not_active.stray_stage_3(deepspeed.values) if job.stage != 3 else None
    if stray and not stray.startswith("zero_optimization."):
        yield Finding(
            f"DeepSpeed does not read {stray}, so the job would run stage {job.stage}",
            cause=zero3_not_active.CAUSE.code,
            severity="warning",
            sites=[deepspeed.site(stray)],
            evidence=["It ignores unknown keys at the top level without a word."],
            fix=zero3_not_active.CORRECT_THE_KEY,
        )
    constants = installed_source("deepspeed", "runtime/constants.py") or ""
    reported = stray.partition(".")[0] if stray else None
    yield from _ignored(deepspeed, "", _TOP, constants, "DeepSpeed ignores it without a word.", 0.85, reported)
    yield from _refused(job, "zero_optimization", _ZERO, "runtime/zero/config.py")
    for section in ("offload_param", "offload_optimizer"):
        yield from _refused(job, f"zero_optimization.{section}", _OFFLOAD, "runtime/zero/offload_config.py")
    yield from _ignored(
        job.accelerate, "deepspeed_config", _ACCELERATE, "", "accelerate ignores it, and uses its default.", 0.75
    )
    yield from _ignored(job.trainer, "", _TRAINER, "", "The trainer refuses it, or uses its default.", 0.9)
    for config in (job.accelerate, job.trainer):
        for line, key in config.repairs:
            yield Finding(
                "this is not valid YAML: a colon needs a space after it",
                sites=[Site(key, [Frame(config.path, line, "")])],
                evidence=["The rest was checked as if the space were there."],
                fix=f"write `{key}: ...`",
            )
