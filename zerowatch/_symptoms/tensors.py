"""Errors about the devices, dtypes, shapes and values of tensors."""

from zerowatch._symptoms.symptom import Lead, Sign, Symptom

SYMPTOMS = (
    Symptom(
        "cross-device",
        "RuntimeError: Expected all tensors to be on the same device, but found at least two devices",
        "one operation was given tensors on two devices",
        "An input, or a part of the model, is not on this rank's device.",
        (
            Sign("Expected all tensors to be on the same device"),
            Sign(r"Tensor on device [\w:]+ is not on the expected device"),
            Sign("Unhandled FakeTensor Device Propagation"),
        ),
        (
            Lead(
                "an input was made on the current device and not on the model's; vLLM 0.6 does so on a spare GPU",
                "move inputs to the model's device; for vLLM in the trainer's process, use 0.7.0 or later",
                "misplaced-input",
                hint=r"vllm/(model_executor|worker|engine|v1)"
                r"|cuda:[1-9]\d* and cuda:0! \(when checking argument for argument index",
                against="unscale_and_clip_grads",
            ),
            Lead(
                "a device_map spread the model over devices, or part of it was never moved or loaded",
                "give each rank's whole model one device, with no device_map, and prepare every model",
                "misplaced-state",
                hint="accelerate/hooks|device meta",
                against="unscale_and_clip_grads",
            ),
            Lead(
                "a regression in DeepSpeed 0.14.1 and 0.14.2 with ZeRO-3 offload",
                "use another DeepSpeed release",
                hint="unscale_and_clip_grads",
                since={"deepspeed": "0.14.1"},
                fixed_in={"deepspeed": "0.14.3"},
            ),
        ),
        ("another optimizer, or another number of processes", "use_vllm=False, which can lead to generate-off-by-one"),
    ),
    Symptom(
        "dtype-mismatch",
        "RuntimeError: output tensor must have the same type as input tensor",
        "ZeRO-3 met weights of different dtypes",
        "Weights that are gathered or multiplied together do not share a dtype.",
        (
            Sign("output tensor must have the same type as input tensor", unless="fsdp/|_gpu_gather"),
            Sign("mat1 and mat2 (to|must) have the same dtype", near=r"zero/linear\.py"),
            Sign(r"assert len\(set\(t\.dtype for t in tensors\)\) == 1", printed=True),
        ),
        (
            Lead(
                "float32 LoRA adapters sit beside a bf16 base, which DeepSpeed 0.19.2 mishandles",
                "cast the adapters to the base's dtype, or use another DeepSpeed release",
                hint="peft|lora",
            ),
            Lead(
                "the model casts to float32 by hand, as some MoE gates do", "remove the cast", hint=r"zero/linear\.py"
            ),
            Lead("ZeRO++ quantized weights are used with bf16", "turn zero_quantized_weights off"),
        ),
        ("swapping bf16 for fp16",),
    ),
    Symptom(
        "generate-off-by-one",
        "RuntimeError: The size of tensor a (1034) must match the size of tensor b (1035) at non-singleton dimension 2",
        "two lengths differed by one during generation",
        "Under ZeRO-3 a rank that has finished generating keeps running passes, which lengthen its mask but "
        "not its ids.",
        (
            Sign(
                r"The size of tensor a \((\d{1,9})\) must match the size of tensor b \((\d{1,9})\) at "
                r"non-singleton dimension 2",
                near=r"rotary_pos_emb|rotate_half|generation/utils",
                test=lambda match: int(match[2]) - int(match[1]) == 1,
                elsewhere="rotary_pos_emb|incompatible with gradient checkpointing",
            ),
            Sign(
                r"The shape of the mask \[(\d{1,9})\] at index 0 does not match the shape of the indexed tensor "
                r"\[(\d{1,9})\]",
                near="get_rope_index|generation/utils",
                test=lambda match: int(match[1]) - int(match[2]) == 1,
                elsewhere="get_rope_index|[Qq]wen2",
            ),
        ),
        (
            Lead(
                "generation ran with no KV cache, usually because gradient checkpointing turned it off",
                "call model.eval() and pass use_cache=True around generate; TRL turns checkpointing off "
                "there from 0.22.0",
                "synced-generation-without-cache",
                hint="rotary_pos_emb|get_rope_index|generation/utils",
            ),
        ),
        ("use_cache=True alone, while checkpointing is on in train mode", "a longer maximum length"),
    ),
    Symptom(
        "gather-for-metrics",
        "TypeError: 'int' object is not iterable, in gather_object",
        "accelerate was asked to gather something that it cannot",
        "gather_for_metrics needs tensors of one shape on all ranks, or lists. This has nothing to do with ZeRO.",
        (
            Sign(
                r"'(int|float|bool|numpy\.\w+)' object is not iterable",
                near="gather_object|gather_for_metrics|in output_objects",
            ),
            Sign("Cannot apply desired operation due to shape mismatches"),
        ),
        (
            Lead(
                "a Python number, from .item(), was passed",
                "gather the tensor and call .item() last: accelerator.gather(count).sum().item()",
                "non-tensor-gather",
                hint="not iterable",
                against="shape mismatches",
            ),
            Lead(
                "the tensors' shapes differ between ranks",
                "pad them with accelerator.pad_across_processes first",
                "collective-shape-mismatch",
                hint="shape mismatches",
                against="not iterable",
            ),
        ),
    ),
    Symptom(
        "loss-scale-overflow",
        "Exception: Current loss scale already at minimum - cannot decrease scale anymore",
        "fp16 gradients keep overflowing",
        "DeepSpeed skips each step that overflows and halves the loss scale. A few such steps at the start are normal; "
        "a scale that keeps falling is not.",
        (
            Sign("Current loss scale already at minimum"),
            Sign(
                r"Skipping step\. Attempted loss scale: (\d{1,3})(\.0)?, reducing to",
                printed=True,
                test=lambda match: int(match[1]) <= 512,
            ),
        ),
        (Lead("weights that were pretrained in bf16 are being trained in fp16", "use bf16"),),
        ("editing the JSON, if the script overrides it",),
    ),
    Symptom(
        "grad-reduced-twice",
        "AssertionError: The parameter 323 has already been reduced. Gradient computed twice for this partition.",
        "a weight got two gradients in one backward pass",
        "ZeRO stages 1 and 2 reduce each gradient as it arrives, and cannot take a second.",
        (
            Sign("Gradient computed twice for this partition"),
            Sign(r"The parameter [\w.]{1,200} has already been reduced"),
        ),
        (
            Lead(
                "a module is used more than once in a step, under gradient checkpointing",
                "turn checkpointing off, or run both inputs through the module as one batch",
            ),
        ),
        ("moving from stage 2 to stage 1",),
    ),
)
