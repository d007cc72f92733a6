"""A rank was killed with SIGKILL."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_OF_LAUNCHERS = (
    "exits with return code = -9",
    r"failed \(exitcode: -9\)",
    r"Signal 9 \(SIGKILL\) received by PID",
    r"exitcode : -9 \(pid",
    r"died with <Signals\.SIGKILL",
    "terminated with signal SIGKILL",
    r"Detected \d+ oom[_-]kill event",
    "killed due to the node running low on memory",
)
_OF_OTHERS = (  # the kernel, a shell, Slurm, Kubernetes, LSF and PBS
    r"ut of memory: Kill(ed)? process \d",
    r"line \d+: \d+ Killed",
    r"srun: error: [\w.-]+: tasks? [\d,-]+: (Out Of Memory|Killed)",
    "OOMKilled",
    "[Ee]xit(ed with)? [Cc]ode:? 137",
    "TERM_MEMLIMIT: job killed",
    "PBS: job killed: v?mem",
)
_FOR_MEMORY = "oom[_-]kill|of memory: Kill|Out Of Memory|OOMKilled|MEMLIMIT|killed: v?mem|low on memory"

SYMPTOM = Symptom(
    code="sigkill",
    headline="exits with return code = -9",
    summary="a rank was killed with SIGKILL",
    meaning="It leaves no traceback. The usual sender is the kernel, when host memory runs out.",
    signatures=(
        *(Signature(text, printed=True) for text in _OF_LAUNCHERS),
        *(Signature(text, printed=True, at_an_end=True) for text in _OF_OTHERS),
        Signature("is killed by signal: Killed"),
    ),
    known_causes=(
        KnownCause(
            "host memory ran out: under CPU offload, while loading, or on resuming",
            "offload less or to NVMe, use fewer workers, or ask for more memory",
            "rank-killed",
            hint=_FOR_MEMORY,
        ),
        KnownCause(
            "a scheduler or an operator killed it",
            "look in dmesg and the scheduler's log",
            "rank-killed",
            against=_FOR_MEMORY,
        ),
    ),
    wont_help=("freeing GPU memory: running out of that raises an exception",),
)
