"""A pass ended with prefetched weights that nothing had used."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="inflight-params",
    headline="RuntimeError: still have inflight params",
    summary="a pass ended with prefetched weights that nothing had used",
    meaning="The coordinator prefetched weights for a module, and that module did not run.",
    signatures=(Signature("still have inflight params"),),
    known_causes=(
        KnownCause(
            "a branch that depends on the data skipped a prefetched module",
            "set stage3_prefetch_bucket_size to 0",
            hint="reset_step",
            releases=Releases(fixed_in=(Release("deepspeed", "0.15.3"),)),
        ),
        KnownCause(
            "training and evaluation shared one registry",
            fix=None,
            releases=Releases(fixed_in=(Release("deepspeed", "0.10.0"),)),
        ),
    ),
    wont_help=("trying versions at random",),
)
