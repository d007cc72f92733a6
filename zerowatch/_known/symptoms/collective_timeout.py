"""A collective waited for a rank that never came."""

from zerowatch._known.symptom import KnownCause, Signature, Symptom

_DIFFERENT_MODULES = (
    "ranks ran different modules: a text-only batch skipped the vision tower, or a router chose other experts"
)
_BEFORE_ANY_COLLECTIVE = "ncclUniqueId|waiting for clients"

SYMPTOM = Symptom(
    code="collective-timeout",
    headline="Watchdog caught collective operation timeout: WorkNCCL(SeqNum=..., OpType=_ALLGATHER_BASE)",
    summary="a collective waited for a rank that never came",
    meaning="The ranks that report it are the ones that waited. Another rank issued something else, or nothing.",
    signatures=(
        Signature("Watchdog caught collective operation timeout", printed=True),
        Signature(r"WorkNCCL\([^()]{0,200}\(ms\)=\d+\) ran for \d+ milliseconds before timing out", printed=True),
        Signature(r"(Timeout at NCCL work|detected by watchdog at work): \d+, last enqueued NCCL work", printed=True),
        Signature("NCCL communicator was aborted"),
        Signature(r"Timed out waiting \d+ms for (recv|send) operation"),
        Signature("failed to pass monitoredBarrier"),
        Signature("successfully reached monitoredBarrier"),
        Signature("DistStoreError: (wait timeout|Socket Timeout)"),
        Signature(r"Timed out after \d+ seconds waiting for clients"),
        Signature("got error: wait timeout", near="ncclUniqueId"),
        Signature("got error: Socket Timeout", near="ncclUniqueId"),
    ),
    known_causes=(
        KnownCause(
            _DIFFERENT_MODULES,
            "run a dummy input through a skipped tower; mark MoE blocks with set_z3_leaf_modules. A leaf must get, by "
            "position, an input that needs a gradient, or from DeepSpeed 0.18 it may not train",
            "module-divergence",
            hint="clue:different-collectives|clue:trace-invalidated",
            against=_BEFORE_ANY_COLLECTIVE,
        ),
        KnownCause(
            "ranks finished generating at different lengths",
            "pass synced_gpus=True",
            "unsynced-generation",
            hint="generation/utils",
            against=_BEFORE_ANY_COLLECTIVE,
            needs="stage-3",
        ),
        KnownCause(
            "only some ranks evaluated, generated or saved",
            "make the call on every rank",
            "subset-of-ranks",
            hint="save_checkpoint|save_model|save_16bit|clue:rank-0-alone",
        ),
        KnownCause(
            "one rank was slow or stuck, as in preprocessing",
            "prepare data before the job, or raise the timeout",
            "rank-stalled",
            hint=f"clue:early-barrier|{_BEFORE_ANY_COLLECTIVE}",
        ),
        KnownCause(
            "a rank ran out of data first",
            "give every rank the same number of batches",
            "uneven-batches",
            against=_BEFORE_ANY_COLLECTIVE,
        ),
        KnownCause(
            "the network or GPU peer-to-peer is faulty",
            "if it hangs at the very first collective, try NCCL_P2P_DISABLE=1 and turn ACS off",
            against="clue:different-collectives|clue:rank-0-alone|gloo/",
        ),
    ),
    wont_help=("a longer timeout, unless a rank is just slow", "NCCL_P2P_DISABLE=1, for a hang in mid-run"),
)
