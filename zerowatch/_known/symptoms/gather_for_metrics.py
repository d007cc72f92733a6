"""accelerate was asked to gather something that it cannot."""

from zerowatch._known.causes import collective_shape_mismatch, non_tensor_gather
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
            non_tensor_gather.GATHER_THE_TENSOR,
            non_tensor_gather.CAUSE,
            hint="not iterable",
            against="shape mismatches",
        ),
        KnownCause(
            "the tensors' shapes differ between ranks",
            collective_shape_mismatch.PAD_ACROSS_PROCESSES,
            collective_shape_mismatch.CAUSE,
            hint="shape mismatches",
            against="not iterable",
        ),
    ),
)
