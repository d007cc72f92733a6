"""NCCL's watchdog itself stood still."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

SYMPTOM = Symptom(
    code="watchdog-stuck",
    headline="ProcessGroupNCCL's watchdog got stuck for 480 seconds",
    summary="torch's heartbeat monitor ended a rank whose NCCL watchdog was stuck",
    meaning="The watchdog asks CUDA about pending collectives, and one such call did not return.",
    signatures=(Signature("watchdog got stuck for", printed=True),),
    known_causes=(
        KnownCause(
            "another thread stood in a CUDA call, behind a collective or a kernel that never ended",
            "when it next hangs, run `zerowatch attach` on each host to see where the ranks stand",
        ),
        KnownCause(
            "a long call held the GIL or CUDA's lock, as in compiling or in pinning much memory",
            "raise TORCH_NCCL_HEARTBEAT_TIMEOUT_SEC",
        ),
    ),
)
