"""The device ran out of memory while weights were being gathered."""

from zerowatch._known.symptom import IN_FSDP, KnownCause, Signature, Symptom

_GATHER = "all_?gather(?!_bucket|_partitions)|fetch_sub_module"  # not the settings in a printed configuration
_OTHER_GATHER = f"{IN_FSDP}|_gpu_gather|distributed_concat|all_gather_object|all_gather_dp_groups|vllm/distributed"

SYMPTOM = Symptom(
    code="oom-on-gather",
    headline="torch.OutOfMemoryError: CUDA out of memory, under GatheredParameters or fetch_sub_module",
    summary="the device ran out of memory while weights were being gathered",
    meaning="A gather needs room for the whole of each weight on every rank, however many ranks there are.",
    signatures=tuple(
        Signature(text, near=_GATHER, unless=_OTHER_GATHER)
        for text in (
            *(rf"{device} out of memory\." for device in ("CUDA", "HIP", "XPU", "NPU")),
            "CUDA error: out of memory",
            "can't allocate memory",
        )
    ),
    known_causes=(
        KnownCause(
            "the whole model was gathered for generation",
            "unless the job uses vLLM, set ds3_gather_for_generation=False (generation gets slower)",
            "gather-out-of-memory",
            hint="unwrap_model_for_generation",
        ),
        KnownCause(
            "one gather, or a fetch on top of the activations, was too large",
            "gather one layer at a time, and lower stage3_max_live_parameters, stage3_prefetch_bucket_size or the "
            "batch size",
            "gather-out-of-memory",
        ),
    ),
    wont_help=("more GPUs",),
)
