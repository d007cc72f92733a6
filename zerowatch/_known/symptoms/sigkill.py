"""A rank was killed with SIGKILL."""

from zerowatch._known.causes import rank_killed
from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="sigkill",
    headline="exits with return code = -9",
    summary="a rank was killed with SIGKILL",
    meaning="It leaves no traceback. The usual sender is the kernel, when host memory runs out.",
    signatures=tuple(
        Signature(text, printed=True)
        for text in (
            "exits with return code = -9",
            r"failed \(exitcode: -9\)",
            r"Signal 9 \(SIGKILL\) received by PID",
            r"exitcode : -9 \(pid",
            r"died with <Signals\.SIGKILL",
            "terminated with signal SIGKILL",
            r"Detected \d+ oom[_-]kill event",
        )
    ),
    known_causes=(
        KnownCause(
            "host memory ran out: under CPU offload, while loading, or on resuming",
            rank_killed.LESS_HOST_MEMORY,
            rank_killed.CAUSE,
            hint="oom[_-]kill",
        ),
        KnownCause("a scheduler or an operator killed it", rank_killed.FIND_THE_SENDER, rank_killed.CAUSE),
    ),
    wont_help=("freeing GPU memory: running out of that raises an exception",),
)
