"""One file a symptom. Their causes and remedies come from public bug reports, and most were not reproduced."""

from __future__ import annotations

from zerowatch._known.symptom import ErrorText, Symptom
from zerowatch._known.symptoms import (
    active_sub_modules,
    already_in_registry,
    backward_size_zero,
    batch_config_mismatch,
    collective_timeout,
    cross_device,
    cuda_error,
    device_map_rejected,
    dtype_mismatch,
    empty_checkpoint,
    empty_deque,
    empty_param_group,
    gather_for_metrics,
    generate_off_by_one,
    grad_reduced_twice,
    hook_version_skew,
    in_forward_attribute,
    inflight_params,
    init_on_partitioned,
    load_into_partitioned,
    loss_scale_overflow,
    no_sync_incompatible,
    oom_on_gather,
    op_build_failure,
    param_status,
    partitioned_weight,
    prefetch_bucket_float,
    rank_disagreement,
    recompute_empty_param,
    resume_failure,
    sigkill,
    trace_cache_invalidated,
    tracing_error,
    upstream_bug,
)

# Where two would match one error, the earlier wins.
_IN_ORDER = (
    cuda_error,
    empty_deque,
    active_sub_modules,
    already_in_registry,
    param_status,
    tracing_error,
    inflight_params,
    hook_version_skew,
    in_forward_attribute,
    trace_cache_invalidated,
    partitioned_weight,
    empty_checkpoint,
    load_into_partitioned,
    init_on_partitioned,
    recompute_empty_param,
    backward_size_zero,
    oom_on_gather,
    cross_device,
    dtype_mismatch,
    generate_off_by_one,
    gather_for_metrics,
    loss_scale_overflow,
    grad_reduced_twice,
    batch_config_mismatch,
    op_build_failure,
    resume_failure,
    device_map_rejected,
    no_sync_incompatible,
    prefetch_bucket_float,
    empty_param_group,
    upstream_bug,
    rank_disagreement,
    collective_timeout,
    sigkill,
)
SYMPTOMS: dict[str, Symptom] = {module.SYMPTOM.code: module.SYMPTOM for module in _IN_ORDER}


def identify(error_text: ErrorText) -> Symptom | None:
    for symptom in SYMPTOMS.values():
        for signature in symptom.signatures:
            if signature.find(error_text.message) and signature.fits(error_text):
                return symptom
    return None
