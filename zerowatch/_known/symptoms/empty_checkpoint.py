"""The checkpoint holds empty weights."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="empty-checkpoint",
    headline="size mismatch: copying a param with shape torch.Size([0]) from checkpoint",
    summary="the checkpoint holds empty weights",
    meaning="The file was written while the weights were partitioned, so it has their placeholders and none of "
    "their values.",
    signatures=(
        Signature(r"copying a param with shape torch\.Size\(\[0\]\) from checkpoint"),
        Signature(
            r"copying a param with shape torch\.Size\(\[1\]\) from checkpoint, the shape in current model is "
            r"torch\.Size\(\[\d+,"
        ),
        Signature(r"Trying to set a tensor of shape torch\.Size\(\[0\]\)"),
    ),
    known_causes=(
        KnownCause(
            "state_dict() was saved without gathering",
            "recover the weights from DeepSpeed's own checkpoint with zero_to_fp32.py; from now on save with "
            "trainer.save_model() or engine.save_16bit_model(), on every rank",
            "saved-partitioned",
            hint=r"Size\(\[0\]\) from",
        ),
    ),
    wont_help=("ignore_mismatched_sizes=True, which loads random weights in their place",),
)
