"""Errors from code that met the empty placeholder of a partitioned weight, or had no room for the whole one."""

from zerowatch._symptoms.symptom import Lead, Sign, Symptom

_FSDP = "fsdp/|fsdp_utils|FullyShardedDataParallel"
_GATHER = "all_?gather(?!_bucket|_partitions)|fetch_sub_module"  # not the settings in a printed configuration
_OTHER_GATHER = f"{_FSDP}|_gpu_gather|distributed_concat|all_gather_object|all_gather_dp_groups|vllm/distributed"

SYMPTOMS = (
    Symptom(
        "partitioned-weight",
        "RuntimeError: 'weight' must be 2-D",
        "an operation was given the empty placeholder of a partitioned weight",
        "ZeRO-3 keeps a weight empty except while an engine's hooks run its module. Something used it at another time.",
        (
            Sign("'weight' must be 2-D", unless=_FSDP),
            Sign("weight should have at least three dimensions", unless=_FSDP),
            Sign(r"size mismatch, got .{0,60}vec \(0\)", unless=_FSDP),
            Sign(r"size mismatch, got \d+, \d+x\d+, 0", unless=_FSDP),
            Sign(r"normalized_shape, but got weight of shape \[0\]", unless=_FSDP),
            Sign("mat2 must be a matrix, got 1-D tensor", near="deepspeed|liger", unless=_FSDP),
        ),
        (
            Lead(
                "a second model (reference, reward, teacher, text encoder) was partitioned as it was loaded, and never "
                "given an engine",
                "give it an engine, or load it before the ZeRO-3 configuration exists",
                "model-without-engine",
                hint="reward|ref_model|teacher|text_encoder",
            ),
            Lead(
                "a weight was read outside its own module's forward",
                "wrap that use in deepspeed.zero.GatheredParameters",
                "weight-used-ungathered",
                hint="liger",
            ),
            Lead("the script was started with plain python", "use a distributed launcher, even for one GPU"),
        ),
        ("switching to FSDP, which empties weights too", "ZeRO stage 2, unless the model fits without sharding"),
    ),
    Symptom(
        "empty-checkpoint",
        "size mismatch: copying a param with shape torch.Size([0]) from checkpoint",
        "the checkpoint holds empty weights",
        "The file was written while the weights were partitioned, so it has their placeholders and none of "
        "their values.",
        (
            Sign(r"copying a param with shape torch\.Size\(\[0\]\) from checkpoint"),
            Sign(
                r"copying a param with shape torch\.Size\(\[1\]\) from checkpoint, the shape in current model is "
                r"torch\.Size\(\[\d+,"
            ),
            Sign(r"Trying to set a tensor of shape torch\.Size\(\[0\]\)"),
        ),
        (
            Lead(
                "state_dict() was saved without gathering",
                "recover the weights from DeepSpeed's own checkpoint with "
                "zero_to_fp32.py; from now on save with trainer.save_model() or engine.save_16bit_model(), "
                "on every rank",
                "saved-partitioned",
                hint=r"Size\(\[0\]\) from",
            ),
        ),
        ("ignore_mismatched_sizes=True, which loads random weights in their place",),
    ),
    Symptom(
        "load-into-partitioned",
        "size mismatch: the shape in current model is torch.Size([0])",
        "a sound checkpoint was loaded into partitioned weights",
        "load_state_dict compares shapes, and the model's weights are empty placeholders.",
        (
            Sign(r"from checkpoint, the shape in current model is torch\.Size\(\[0\]\)"),
            # In 2021 a placeholder had one element.
            Sign(r", \d+\]\) from checkpoint, the shape in current model is torch\.Size\(\[1\]\)"),
            Sign(r"\(which has shape torch\.Size\(\[0\]\)\), this look"),
        ),
        (
            Lead(
                "load_state_dict was called on a partitioned module",
                "load inside GatheredParameters(..., modifier_rank=0), or before the model is partitioned",
                "weight-used-ungathered",
                hint="current model",
            ),
        ),
    ),
    Symptom(
        "init-on-partitioned",
        "ValueError: Fan in and fan out can not be computed for tensor with fewer than 2 dimensions",
        "a weight initialiser ran on an empty placeholder",
        "Under zero.Init each weight is partitioned as soon as its module is built, before the model initialises it.",
        (
            Sign("index 0 is out of bounds for dimension 0 with size 0", near="_init(ialize)?_weights|padding_idx"),
            Sign(
                "Fan in and fan out can not be computed",
                near=r"modeling_\w+\.py|deepspeed/|lecun_normal|variance_scaling",
                elsewhere="deepspeed|[Zz]e[Rr][Oo]-?3",
            ),
        ),
        (
            Lead(
                "the model's _init_weights does not allow for ZeRO-3",
                "upgrade transformers; in your own model, gather around the initialiser with modifier_rank=0",
                "weight-used-ungathered",
                hint="_init(ialize)?_weights",
            ),
        ),
    ),
    Symptom(
        "recompute-empty-param",
        "CheckpointError: Recomputed values for the following tensors have different metadata",
        "activation checkpointing recomputed with a weight that had been released",
        "The recomputed tensor has shape [0]: ZeRO-3 freed a weight that torch still referred to. With any other "
        "recomputed shape, it is another bug.",
        (Sign(r"recomputed metadata: \{'shape': torch\.Size\(\[0\]\)"),),
        (
            Lead(
                "non-reentrant checkpointing met frozen weights, as with LoRA",
                "pass use_reentrant=True in the checkpointing arguments; for a checkpoint inside the model's forward, "
                "DeepSpeed 0.19.3 or later does too",
                "released-during-recompute",
                hint="recomputed metadata",
            ),
        ),
        ("use_reentrant=False, which is the trigger", "use_cache=False"),
    ),
    Symptom(
        "backward-size-zero",
        "RuntimeError: The size of tensor a (0) must match the size of tensor b (4096) at non-singleton dimension 1",
        "backward met an empty weight",
        "The 0 suggests that a weight was released before its backward ran.",
        (
            Sign(
                r"The size of tensor a \(0\) must match the size of tensor b \(\d+\)",
                near="run_backward|in backward",
                unless=_FSDP,
                elsewhere="stage3|[Zz]e[Rr][Oo]-?3",
            ),
        ),
        (
            Lead(
                "no cause is confirmed; a weight used outside its own module's forward would do it",
                "record the job to learn which module it is; ZeRO stage 2 has avoided it",
            ),
        ),
    ),
    Symptom(
        "oom-on-gather",
        "torch.OutOfMemoryError: CUDA out of memory, under GatheredParameters or fetch_sub_module",
        "the device ran out of memory while weights were being gathered",
        "A gather needs room for the whole of each weight on every rank, however many ranks there are.",
        tuple(
            Sign(text, near=_GATHER, unless=_OTHER_GATHER)
            for text in (
                *(rf"{device} out of memory\." for device in ("CUDA", "HIP", "XPU", "NPU")),
                "CUDA error: out of memory",
                "can't allocate memory",
            )
        ),
        (
            Lead(
                "the whole model was gathered for generation",
                "set ds3_gather_for_generation=False (generation gets slower)",
                "gather-out-of-memory",
                hint="unwrap_model_for_generation",
            ),
            Lead(
                "one gather, or a fetch on top of the activations, was too large",
                "gather one layer at a time, and lower "
                "stage3_max_live_parameters, stage3_prefetch_bucket_size or the batch size",
                "gather-out-of-memory",
            ),
        ),
        ("more GPUs",),
    ),
)
