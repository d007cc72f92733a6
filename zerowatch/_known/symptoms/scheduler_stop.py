"""The scheduler ended the job."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_TIME = "TIME LIMIT|walltime|TERM_RUNLIMIT|DeadlineExceeded"
_PREEMPTED = "PREEMPT|REQUEUE|Evicted"

SYMPTOM = Symptom(
    code="scheduler-stop",
    headline="slurmstepd: error: JOB CANCELLED DUE TO TIME LIMIT",
    summary="the scheduler ended the job",
    meaning="The tracebacks and signals that follow are not faults. If the job had long been silent, it was hanging.",
    signatures=tuple(
        Signature(text, printed=True, at_an_end=True)
        for text in (
            r"CANCELLED AT [\dT:.-]{8,30} DUE TO (TIME LIMIT|PREEMPTION|NODE FAILURE|JOB REQUEUE)",
            r"PBS: job killed: walltime",
            "TERM_(RUNLIMIT|PREEMPT): job killed",
            "Reason: (Evicted|DeadlineExceeded)",
        )
    ),
    known_causes=(
        KnownCause(
            "it reached its time limit",
            "resume from the last checkpoint; if a time limit did it, ask for more time",
            "job-cancelled",
            hint=_TIME,
            only_if=_TIME,
        ),
        KnownCause(
            "it was preempted, requeued or evicted",
            "resume from the last checkpoint",
            "job-cancelled",
            hint=_PREEMPTED,
            only_if=_PREEMPTED,
        ),
        KnownCause(
            "one of its nodes failed",
            "resume from the last checkpoint, without that node",
            hint="NODE FAILURE",
            only_if="NODE FAILURE",
        ),
    ),
)
