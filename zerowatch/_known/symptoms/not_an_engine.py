"""A bare model was asked for one of the engine's methods."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="not-an-engine",
    headline="AttributeError: 'Qwen2ForCausalLM' object has no attribute 'zero_gather_16bit_weights_on_model_save'",
    summary="the bare model was given where DeepSpeed's engine is needed",
    meaning="Only the engine can gather and save partitioned weights.",
    signatures=(
        Signature("object has no attribute 'zero_gather_16bit_weights_on_model_save'"),
        Signature("object has no attribute '_zero3_consolidated_16bit_state_dict'"),
        Signature("object has no attribute 'save_16bit_model'"),
        Signature("object has no attribute 'save_checkpoint'", near="trainer\\.py|accelerator\\.py"),
    ),
    known_causes=(
        KnownCause(
            "the model was unwrapped, or replaced, or saved before the engine was built",
            "pass the engine (trainer.model_wrapped, or what prepare returned); or turn "
            "stage3_gather_16bit_weights_on_model_save off, and convert the checkpoint with zero_to_fp32.py",
            hint="has no attribute",
        ),
    ),
)
