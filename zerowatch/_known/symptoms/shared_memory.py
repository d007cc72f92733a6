"""Shared memory ran out."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="shared-memory",
    headline="exits with return code = -7",
    summary="a process got a bus error, or could not get shared memory",
    meaning="NCCL and DataLoader workers pass data through /dev/shm. A write to a mapping that has no room left is "
    "a SIGBUS.",
    signatures=(
        Signature("exits with return code = -7", printed=True),
        Signature(r"failed \(exitcode: -7\)", printed=True),
        Signature(r"Signal 7 \(SIGBUS\) received by PID", printed=True),
        Signature("Fatal Python error: Bus error", printed=True),
        Signature(r"Bus error \(core dumped\)", printed=True),
        Signature("is killed by signal: Bus error"),
        Signature("Unexpected bus error encountered in worker", printed=True),
        Signature("Error while creating shared memory segment", printed=True),
        Signature(r"unable to (write to file|allocate shared memory\(shm\) for file) </torch_", at_an_end=True),
    ),
    known_causes=(
        KnownCause(
            "/dev/shm is too small: a container has 64 MB by default",
            "start the container with --shm-size=16g or --ipc=host; on Kubernetes, mount a Memory emptyDir at /dev/shm",
            hint="shm|shared memory|/torch_",
        ),
        KnownCause(
            "a mapped file, such as a data set's cache or the weights, was cut or replaced while it was in use",
            "keep other jobs from writing to it, and check that its disk is not full",
            against="shared memory|/torch_",
        ),
    ),
)
