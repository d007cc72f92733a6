"""A length was read from a collective that went wrong."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="absurd-allocation",
    headline="CUDA out of memory. Tried to allocate more than 1EB memory",
    summary="a rank read garbage from a collective, and took it for a size",
    meaning="No memory is short. A gather of objects first exchanges their lengths, and that exchange went wrong.",
    signatures=(Signature("Tried to allocate more than 1EB"),),
    known_causes=(
        KnownCause(
            "another rank issued a different collective at that moment",
            "make the call on every rank",
            "subset-of-ranks",
        ),
        KnownCause(
            "the collective timed out and was aborted, because a rank never came",
            "prepare data before the job, or raise the timeout",
            "rank-stalled",
        ),
    ),
    wont_help=("smaller batches, or more memory",),
)
