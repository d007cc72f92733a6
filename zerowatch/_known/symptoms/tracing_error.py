"""The weights asked for were not the next ones in the prefetch queue."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="tracing-error",
    headline="RuntimeError: tracing error at step 603",
    summary="the weights asked for were not the next ones in the prefetch queue",
    meaning="This pass needed other weights than the recorded trace said that it would.",
    signatures=(
        Signature(r"tracing error at step \d"),
        Signature(r"parameters in the parameter fetch queue to be \(\{"),
    ),
    known_causes=(
        KnownCause(
            "batches run different modules, as with mixed text and image data",
            "run every tower in every pass, on a dummy input where the batch has none",
            "module-divergence",
            hint="visual|vision",
        ),
        KnownCause(
            "a forward read another module's weight for the first time, if only for its dtype",
            "take a dtype or device from an activation; if the values are needed, call "
            "deepspeed.zero.register_external_parameter(module, weight) before the first step",
            "late-external-parameter",
        ),
        KnownCause(
            "a tracing bug in DeepSpeed 0.6.1", fix=None, releases=Releases(fixed_in=(Release("deepspeed", "0.6.2"),))
        ),
    ),
    wont_help=("looking into loss overflow",),
)
