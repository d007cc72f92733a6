"""stage3_prefetch_bucket_size was given a fraction."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

REFUSES_FRACTIONS = Release("deepspeed", "0.15.0")
AUTO_IS_A_FRACTION = Releases(since=(REFUSES_FRACTIONS,), fixed_in=(Release("transformers", "4.45.0"),))

SYMPTOM = Symptom(
    code="prefetch-bucket-float",
    headline="ValidationError: 1 validation error for DeepSpeedZeroConfig: stage3_prefetch_bucket_size",
    summary="stage3_prefetch_bucket_size was given a fraction",
    meaning='"auto" was filled in with 0.9 times the square of the hidden size, and DeepSpeed from 0.15.0 '
    "wants an integer.",
    signatures=(Signature("stage3_prefetch_bucket_size.{0,120}?Input should be a valid integer"),),
    known_causes=(
        KnownCause(
            'an older transformers or accelerate filled in "auto"',
            "set stage3_prefetch_bucket_size to an integer, or upgrade both",
            hint="valid integer",
        ),
    ),
    wont_help=("pinning DeepSpeed 0.14.0, which clashes with newer torch",),
)
