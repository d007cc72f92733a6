"""Ranks that disagree, wait in vain, or die."""

from zerowatch._symptoms.symptom import Lead, Sign, Symptom

_DIFFERENT_MODULES = (
    "ranks ran different modules: a text-only batch skipped the vision tower, or a router chose other experts"
)
_SAME_MODULES = "run a dummy input through a skipped tower; mark MoE blocks with set_z3_leaf_modules"
_BEFORE_ANY_COLLECTIVE = "ncclUniqueId|waiting for clients"

SYMPTOMS = (
    Symptom(
        "rank-disagreement",
        "RuntimeError: disagreement between rank0 and rank2",
        "the ranks disagree about what to run or send",
        "DeepSpeed, torch or gloo compared what the ranks were doing, and found a difference. A list of huge integers "
        "is another collective's data, read as module ids.",
        (
            Sign(r"[Dd]isagreement between rank0 and rank\d"),
            Sign("[Dd]isagreement on list (contents|length)"),
            Sign("Detected mismatch between collectives on ranks"),
            Sign(r"op\.preamble\.length <= op\.nbytes", printed=True),
        ),
        (
            Lead(_DIFFERENT_MODULES, _SAME_MODULES, "module-divergence", hint="between rank0|on list"),
            Lead(
                "one call was given tensors of different sizes",
                "pad them to one shape first",
                "collective-shape-mismatch",
            ),
            Lead(
                "only some ranks evaluated, generated, gathered or saved",
                "make the call on every rank",
                "subset-of-ranks",
            ),
        ),
        ("another DeepSpeed version",),
    ),
    Symptom(
        "collective-timeout",
        "Watchdog caught collective operation timeout: WorkNCCL(SeqNum=..., OpType=_ALLGATHER_BASE)",
        "a collective waited for a rank that never came",
        "The ranks that report it are the ones that waited. Another rank issued something else, or nothing.",
        (
            Sign("Watchdog caught collective operation timeout", printed=True),
            Sign(r"WorkNCCL\([^()]{0,200}\(ms\)=\d+\) ran for \d+ milliseconds before timing out", printed=True),
            Sign(r"(Timeout at NCCL work|detected by watchdog at work): \d+, last enqueued NCCL work", printed=True),
            Sign("NCCL communicator was aborted"),
            Sign(r"Timed out waiting \d+ms for (recv|send) operation"),
            Sign("failed to pass monitoredBarrier"),
            Sign("successfully reached monitoredBarrier"),
            Sign("DistStoreError: (wait timeout|Socket Timeout)"),
            Sign(r"Timed out after \d+ seconds waiting for clients"),
            Sign("got error: wait timeout", near="ncclUniqueId"),
            Sign("got error: Socket Timeout", near="ncclUniqueId"),
        ),
        (
            Lead(
                _DIFFERENT_MODULES,
                _SAME_MODULES,
                "module-divergence",
                hint="clue:different-collectives|clue:trace-invalidated",
                against=_BEFORE_ANY_COLLECTIVE,
            ),
            Lead(
                "ranks finished generating at different lengths",
                "pass synced_gpus=True",
                "unsynced-generation",
                hint="generation/utils",
                against=_BEFORE_ANY_COLLECTIVE,
            ),
            Lead(
                "only some ranks evaluated, generated or saved",
                "make the call on every rank",
                "subset-of-ranks",
                hint="save_checkpoint|save_model|save_16bit",
            ),
            Lead(
                "one rank was slow or stuck, as in preprocessing",
                "prepare data before the job, or raise the timeout",
                "rank-stalled",
                hint=f"clue:early-barrier|{_BEFORE_ANY_COLLECTIVE}",
            ),
            Lead(
                "a rank ran out of data first",
                "give every rank the same number of batches",
                "uneven-batches",
                against=_BEFORE_ANY_COLLECTIVE,
            ),
            Lead(
                "the network or GPU peer-to-peer is faulty",
                "if it hangs at the very first collective, try NCCL_P2P_DISABLE=1 and turn ACS off",
            ),
        ),
        ("a longer timeout, unless a rank is rightly slow", "NCCL_P2P_DISABLE=1, for a hang in mid-run"),
    ),
    Symptom(
        "sigkill",
        "exits with return code = -9",
        "a rank was killed with SIGKILL",
        "It leaves no traceback. The usual sender is the kernel, when host memory runs out.",
        tuple(
            Sign(text, printed=True)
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
        (
            Lead(
                "host memory ran out: under CPU offload, while loading, or on resuming",
                "offload less or to NVMe, use fewer workers, or ask for more memory",
                "rank-killed",
                hint="oom[_-]kill",
            ),
            Lead("a scheduler or an operator killed it", "look in dmesg and the scheduler's log", "rank-killed"),
        ),
        ("freeing GPU memory: running out of that raises an exception",),
    ),
)
