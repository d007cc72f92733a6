"""accelerate was asked to gather something that it cannot."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="gather-for-metrics",
    headline="TypeError: 'int' object is not iterable, in gather_object",
    summary="accelerate was asked to gather something that it cannot",
    meaning="gather_for_metrics needs tensors of one shape on all ranks, or lists. This has nothing to do with ZeRO.",
    signatures=(
        Signature(
            r"'(int|float|bool|numpy\.\w+)' object is not iterable",
            near="gather_object|gather_for_metrics|in output_objects",
        ),
        Signature("Cannot apply desired operation due to shape mismatches"),
    ),
    known_causes=(
        KnownCause(
            "a Python number, from .item(), was passed",
            "gather the tensor and call .item() last: accelerator.gather(count).sum().item()",
            "non-tensor-gather",
            hint="not iterable",
            against="shape mismatches",
        ),
        KnownCause(
            "the tensors' shapes differ between ranks",
            "pad them with accelerator.pad_across_processes first",
            "collective-shape-mismatch",
            hint="shape mismatches",
            against="not iterable",
        ),
    ),
)
