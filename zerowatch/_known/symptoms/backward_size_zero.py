"""Backward met an empty weight."""

from zerowatch._known.symptom import IN_FSDP, KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="backward-size-zero",
    headline="RuntimeError: The size of tensor a (0) must match the size of tensor b (4096) at non-singleton "
    "dimension 1",
    summary="backward met an empty weight",
    meaning="The 0 suggests that a weight was released before its backward ran.",
    signatures=(
        Signature(
            r"The size of tensor a \(0\) must match the size of tensor b \(\d+\)",
            near="run_backward|in backward",
            unless=IN_FSDP,
            elsewhere="stage3|[Zz]e[Rr][Oo]-?3",
        ),
    ),
    known_causes=(
        KnownCause(
            "a Liger kernel kept a weight for backward, and ZeRO-3 released it",
            "turn the Liger kernels off, or raise stage3_param_persistence_threshold above that weight's size",
            only_if="[Ll]iger",
        ),
        KnownCause(
            "backward ran twice over one forward",
            "add the losses and call backward once; or run a forward of its own for each",
            "second-backward",
        ),
        KnownCause(
            "a module returned its tensors inside an object, or a weight was used outside its module",
            "return a tuple or a dict of tensors from every module, and call "
            "deepspeed.zero.register_external_parameter for a weight that is read outside its own module's forward",
            "released-before-backward",
        ),
    ),
)
