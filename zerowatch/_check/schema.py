"""The keys that DeepSpeed and accelerate read, from the source of each release since 0.14.0 and 0.28.0."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal

from zerowatch._known.releases import Release

Type = Literal["count", "switch", "device", "section", "other"]
# A later release may have keys that are not here.
NEWER_THAN_KNOWN = {"deepspeed": Release("deepspeed", "0.20.5"), "accelerate": Release("accelerate", "1.16.1")}


@dataclass(frozen=True)
class Key:
    type: Type
    since: Release | None = None
    gone: Release | None = None


def _keys(library: str, **names_by_type: str) -> dict[str, Key]:
    """Each name may be followed by ">=since" and "<gone"."""
    keys = {}
    for kind, names in names_by_type.items():
        for entry in names.split():
            rest, _, gone = entry.partition("<")
            name, _, since = rest.partition(">=")
            releases = (Release(library, version) if version else None for version in (since, gone))
            keys[name] = Key(kind, *releases)  # type: ignore[arg-type]
    return keys


_ALSO_SHORT = _keys(
    "deepspeed",
    count="""max_live_parameters max_reuse_distance model_persistence_threshold param_persistence_threshold
        prefetch_bucket_size module_granularity_threshold>=0.16.0""",
    switch="gather_16bit_weights_on_model_save use_all_reduce_for_fetch_params>=0.14.3 allgather_sequential>=0.18.5",
)
_ZERO = _keys(
    "deepspeed",
    count="allgather_bucket_size reduce_bucket_size sub_group_size zero_hpz_partition_size",
    switch="""allgather_partitions contiguous_gradients cpu_offload cpu_offload_param cpu_offload_use_pin_memory
        elastic_checkpoint ignore_unused_parameters legacy_stage1 load_from_fp32_weights memory_efficient_linear
        overlap_comm override_module_apply pipeline_loading_checkpoint reduce_scatter round_robin_gradients
        stage3_gather_fp16_weights_on_model_save use_multi_rank_bucket_allreduce zero_quantized_gradients
        zero_quantized_nontrainable_weights zero_quantized_weights log_trace_cache_warnings>=0.16.4
        enable_sanity_checks>=0.17.6 save_muon_momentum_buffer_in_memory>=0.18.9 compute_grad_norm>=0.19.7
        parameter_alignment>=0.19.7 retain_gpu_grad_partition_until_step>=0.20.2
        mics_hierarchical_params_gather<0.19.7""",
    section="offload_optimizer offload_param zenflow>=0.17.5 leaf_module>=0.18.0 reflow>=0.20.2",
    other="stage mics_shard_size<0.19.7 zeropp_loco_param>=0.16.2<0.19.8",
)
_BF16 = _keys(
    "deepspeed",
    switch="""enabled immediate_grad_update check_grad_overflow bf16_master_weights_and_grads>=0.18.3
        bf16_optimizer_states>=0.18.3""",
)
# These refuse any other key. Those of the precisions do from CHECKS_PRECISION on.
SECTIONS = {
    "zero_optimization": _ZERO | _ALSO_SHORT | {f"stage3_{name}": key for name, key in _ALSO_SHORT.items()},
    "zero_optimization.offload_param": _keys(
        "deepspeed",
        device="device",
        count="buffer_count buffer_size max_in_cpu",
        switch="pin_memory",
        other="nvme_path",
    ),
    "zero_optimization.offload_optimizer": _keys(
        "deepspeed",
        device="device",
        count="buffer_count",
        switch="pin_memory pipeline_read pipeline_write fast_init super_offload>=0.18.0",
        other="nvme_path ratio cpuadam_cores_perc>=0.18.0",
    ),
    "bf16": _BF16,
    "bfloat16": _BF16,
    "fp16": _keys(
        "deepspeed",
        switch="enabled auto_cast consecutive_hysteresis fp16_master_weights_and_grads",
        count="hysteresis initial_scale_power loss_scale_window min_loss_scale",
        other="loss_scale",
    ),
}
CHECKS_PRECISION = Release("deepspeed", "0.17.1")
# At the top level, it ignores unknown keys, and refuses those that are gone.
TOP = _keys(
    "deepspeed",
    other="""activation_checkpointing aio autotuning bf16 bfloat16 checkpoint comet comms_logger
        communication_data_type compile csv_monitor data_efficiency data_types dataloader_drop_last disable_allgather
        dump_state flops_profiler fp16 gradient_accumulation_steps gradient_clipping gradient_predivide_factor
        hybrid_engine memory_breakdown optimizer pipeline prescale_gradients scheduler
        seq_parallel_communication_data_type sequence_parallel_size steps_per_print tensor_parallel tensorboard
        torch_autocast train_batch_size train_micro_batch_size_per_gpu wall_clock_breakdown wandb
        zero_allow_untested_optimizer zero_force_ds_cpu_optimizer zero_optimization
        compression_training<0.19.7 nebula<0.19.7 quantize_training<0.19.7 sparse_attention<0.19.7 amp<0.19.8
        curriculum_learning<0.19.8 eigenvalue<0.19.8 elasticity<0.19.8 graph_harvesting<0.19.8
        progressive_layer_drop<0.19.8 sparse_gradients<0.19.8""",
)
# accelerate refuses any other key at the top level.
ACCELERATE = _keys(
    "accelerate",
    other="""command_file commands compute_environment debug deepspeed_config distributed_type downcast_bf16
        dynamo_backend dynamo_config enable_cpu_affinity>=0.29.0 fp16 fp8_config>=0.34.0 fsdp_config gpu_ids
        ipex_config<1.13.0 machine_rank main_process_ip main_process_port main_training_function megatron_lm_config
        mixed_precision mpirun_config num_machines num_processes parallelism_config>=1.10.0 rdzv_backend same_network
        tp_config>=1.4.0<1.7.0 tpu_env tpu_name tpu_use_cluster tpu_use_sudo tpu_vm tpu_zone use_cpu""",
)
# It copies each key of deepspeed_config over the launcher's argument of that name, and so ignores any other.
ACCELERATE_DEEPSPEED = _keys(
    "accelerate",
    other="""zero_stage gradient_accumulation_steps gradient_clipping offload_optimizer_device offload_param_device
        offload_optimizer_nvme_path offload_param_nvme_path zero3_init_flag zero3_save_16bit_model
        deepspeed_config_file deepspeed_multinode_launcher deepspeed_hostfile deepspeed_exclusion_filter
        deepspeed_inclusion_filter deepspeed_moe_layer_cls_names""",
)
# Each takes its `params` as keyword arguments, and so refuses any other.
_WARM_UP = "warmup_num_steps warmup_type last_batch_iteration"
SCHEDULERS = {
    "WarmupLR": _keys("deepspeed", other=f"{_WARM_UP} warmup_min_lr warmup_max_lr"),
    "WarmupDecayLR": _keys("deepspeed", other=f"{_WARM_UP} warmup_min_lr warmup_max_lr total_num_steps"),
    "WarmupCosineLR": _keys("deepspeed", other=f"{_WARM_UP} warmup_min_ratio cos_min_ratio total_num_steps"),
}
