"""ZeRO-3 could not close the trace that it was recording."""

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom
from zerowatch._known.warnings import renumbered_while_recording

SYMPTOM = Symptom(
    code="empty-deque",
    headline="IndexError: pop from an empty deque",
    summary="ZeRO-3 could not close the trace that it was recording",
    meaning="The coordinator records the order of modules in order to prefetch. The modules in that trace no longer "
    "match the ids that they were recorded under.",
    signatures=(
        Signature(
            "pop from an empty deque",
            near="record_parameters|construct_parameter_trace|step_id_module_fetched_for",
            elsewhere="trl/|partitioned_param_coordinator|(grpo|ppo|rloo)_trainer",
        ),
    ),
    known_causes=(
        KnownCause(
            "TRL registered the hooks again after generating, while a trace was half recorded",
            "set ds3_gather_for_generation=False",
            "renumbered-while-recording",
            hint="trl/|(grpo|ppo|rloo|dpo)_trainer|accelerate/utils/deepspeed",
            releases=renumbered_while_recording.UNDER_TRL,
        ),
        KnownCause(
            "two engines were built on the same modules",
            "use one engine, or destroy() the first",
            "renumbered-while-recording",
        ),
        KnownCause(
            "the kernels package gave attention a child module that is never called",
            "uninstall kernels",
            releases=Releases(fixed_in=(Release("transformers", "5.5.4"),)),
            hint="clue:installed-kernels",
        ),
    ),
    wont_help=("unwrapping the model for generation less often: a single time sets it off",),
)
