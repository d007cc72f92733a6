"""A sound checkpoint was loaded into partitioned weights."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="load-into-partitioned",
    headline="size mismatch: the shape in current model is torch.Size([0])",
    summary="a sound checkpoint was loaded into partitioned weights",
    meaning="load_state_dict compares shapes, and the model's weights are empty placeholders.",
    signatures=(
        Signature(r"from checkpoint, the shape in current model is torch\.Size\(\[0\]\)"),
        # In 2021 a placeholder had one element.
        Signature(r", \d+\]\) from checkpoint, the shape in current model is torch\.Size\(\[1\]\)"),
        Signature(r"\(which has shape torch\.Size\(\[0\]\)\), this look"),
    ),
    known_causes=(
        KnownCause(
            "load_state_dict was called on a partitioned module",
            "load inside GatheredParameters(..., modifier_rank=0), or before the model is partitioned",
            "weight-used-ungathered",
            hint="current model",
        ),
    ),
)
