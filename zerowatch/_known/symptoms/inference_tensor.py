"""A tensor from inference mode reached training."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="inference-tensor",
    headline="RuntimeError: Inference tensors cannot be saved for backward",
    summary="training met a tensor that was made under torch.inference_mode",
    meaning="Autograd refuses such tensors for good. A weight that ZeRO-3 gathers in that mode becomes one.",
    signatures=(
        Signature("Inference tensors cannot be saved for backward"),
        Signature("Inplace update to inference tensor outside InferenceMode"),
    ),
    known_causes=(
        KnownCause(
            "a pass of the model ran under torch.inference_mode, and its gathered weights or outputs were used again",
            "use torch.no_grad() there instead; TRL's own trainers do from 0.16.0",
            hint="nference",
        ),
    ),
)
