"""An engine for inference was asked for something that only an optimizer has."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="no-optimizer",
    headline="AttributeError: 'DeepSpeedZeRoOffload' object has no attribute 'backward'",
    summary="an engine without an optimizer was asked for something that needs one",
    meaning="Where ZeRO-3 is given no optimizer, it keeps a DeepSpeedZeRoOffload in that place, which only gathers "
    "weights.",
    signatures=(Signature("'DeepSpeedZeRoOffload' object has no attribute '[^_]"),),
    known_causes=(
        KnownCause(
            "the engine was built for inference, and then asked to train, compile, save or load",
            "give deepspeed.initialize an optimizer, or make that call only on the engine that trains",
            "engine-cannot-train",
            hint="DeepSpeedZeRoOffload",
        ),
    ),
)
