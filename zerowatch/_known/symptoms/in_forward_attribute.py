"""The engine met a module that it never set up."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="in-forward-attribute",
    headline="AttributeError: 'dict' object has no attribute '_in_forward'",
    summary="the engine met a module that it never set up",
    meaning="From torch 2.5 a module's parameters are a plain dict, which DeepSpeed replaces only when the "
    "engine is built.",
    signatures=(Signature("object has no attribute '_in_forward'"),),
    known_causes=(
        KnownCause(
            "a module was attached after deepspeed.initialize",
            "attach every module before the engine is built",
            "model-changed-after-init",
            hint="_in_forward",
        ),
    ),
    wont_help=("upgrading DeepSpeed alone: the crash goes, and the late module is still never trained",),
)
