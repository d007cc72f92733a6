"""An error that a library's own bug raises in some releases."""

from typing import NamedTuple

from zerowatch._known.releases import Release, Releases
from zerowatch._known.symptom import KnownCause, Signature, Symptom


def _releases(library: str, fixed_in: str, since: str | None = None) -> Releases:
    return Releases(since=(Release(library, since),) if since else (), fixed_in=(Release(library, fixed_in),))


class Bug(NamedTuple):
    signature: Signature
    condition: str
    fix: str | None
    releases: Releases
    setting: str | None = None  # of DeepSpeed or the trainer, which `check` can see


# Each bug has one signature, and is offered only beside it.
BUGS = (
    Bug(
        Signature("Failed to apply weight conversion"),
        "transformers cannot fuse a MoE's experts as it loads them under zero.Init",
        "load the model before the ZeRO-3 configuration exists",
        _releases("transformers", "5.2.0", since="5.1.0"),
    ),
    Bug(
        Signature(r"unsupported operand type\(s\) for /", near="_backward_prologue_per_tensor"),
        "one of the model's outputs gets no gradient",
        "detach the outputs that are not in the loss",
        _releases("deepspeed", "0.18.4", since="0.18.3"),
    ),
    Bug(
        Signature("'NoneType' object has no attribute 'numel'", near=r"zero/stage3\.py"),
        "reentrant checkpointing met tensor.backward(gradient=...)",
        "call engine.backward on a scalar loss",
        _releases("deepspeed", "0.18.5", since="0.18.3"),
    ),
    Bug(
        Signature("expected param .{0,600}to be inflight"),
        "torch_autocast is enabled",
        "turn torch_autocast off",
        _releases("deepspeed", "0.17.5"),
        "torch_autocast.enabled",
    ),
    Bug(
        Signature("exceeds dimension size", near="ds_to_universal"),
        "the checkpoint has more than one sub-group",
        None,
        _releases("deepspeed", "0.18.0"),
    ),
    Bug(
        Signature(r"No such file or directory: .{0,300}zero_pp_rank_\d+_mp_rank_\d+_model_states", near="universal"),
        "a universal checkpoint is loaded on more ranks than saved it",
        None,
        _releases("deepspeed", "0.18.0"),
    ),
    Bug(
        Signature("IndexError: start out of range", near="_partition_param_sec"),
        "a small weight meets zero_hpz_partition_size",
        "set zero_hpz_partition_size to 1",
        _releases("deepspeed", "0.19.5"),
        "zero_optimization.zero_hpz_partition_size",
    ),
    Bug(
        Signature(
            "IndexError: (tuple index|Dimension) out of range",
            near=r"lora/layer\.py.{0,40}_get_in_out_features|ParamWrapper",
        ),
        "LoRA's target_parameters read the shape of a partitioned weight",
        "add the adapter inside deepspeed.zero.GatheredParameters",
        _releases("peft", "0.21.0"),
        "lora_target_parameters",
    ),
)

SYMPTOM = Symptom(
    code="upstream-bug",
    headline="TypeError: unsupported operand type(s) for /, in _backward_prologue_per_tensor",
    summary="a library raised an error that some of its releases are known for",
    meaning="These are known from upstream's history and source. Only peft's was reproduced.",
    signatures=tuple(bug.signature for bug in BUGS),
    known_causes=tuple(
        KnownCause(bug.condition, bug.fix, hint=bug.signature.text, only_if=bug.signature.text, releases=bug.releases)
        for bug in BUGS
    ),
)
