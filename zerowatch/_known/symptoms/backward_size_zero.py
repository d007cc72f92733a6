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
            "no cause is confirmed; a weight used outside its own module's forward would do it",
            "record the job to learn which module it is; ZeRO stage 2 has avoided it",
        ),
    ),
)
