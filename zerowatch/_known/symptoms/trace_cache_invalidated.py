"""The order of modules changed, so ZeRO-3 dropped its prefetch trace."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="trace-cache-invalidated",
    headline="Invalidate trace cache @ step 1: expected module 25, but got module 323",
    summary="the order of modules changed, so ZeRO-3 dropped its prefetch trace",
    meaning="This message is harmless while steps keep advancing. As the last line before a hang, it "
    "suggests that the ranks ran different modules.",
    signatures=(Signature(r"Invalidate trace cache @ step \d", printed=True),),
    known_causes=(
        KnownCause(
            "the job switched between training and evaluation, or the data chose other modules",
            "none is needed while steps go on; if the job hangs here, record it",
            "trace-thrash",
        ),
        KnownCause(
            "TRL registered the hooks again after generating, as it does in every step",
            "none is needed",
            hint="cache has only 0 modules",
        ),
    ),
    wont_help=("setting the prefetch, live-parameter and reuse limits to 0", "blaming it for a loss of 0"),
)
