"""A weight was fetched while an earlier fetch of it was still registered."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="already-in-registry",
    headline="RuntimeError: {'id': 1, 'status': 'INFLIGHT', ...} already in registry",
    summary="a weight was fetched while an earlier fetch of it was still registered",
    meaning="The coordinator began to gather a weight that its registry of gathers in flight already held.",
    signatures=(Signature(r"\} already in registry"),),
    known_causes=(
        KnownCause(
            "no cause is confirmed; the reports come from DeepSpeed-Chat on releases of 2023",
            "upgrade DeepSpeed, and set stage3_prefetch_bucket_size to 0 to see whether prefetch is involved",
        ),
    ),
)
