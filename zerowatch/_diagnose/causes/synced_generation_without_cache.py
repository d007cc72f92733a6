"""A finished rank's dummy forwards outgrew its ids.

Under ZeRO-3, `generate` turns `synced_gpus` on: a rank that has finished keeps running forward passes, so that the
others can still gather weights. Those passes lengthen its attention mask and positions, but not its ids. With a KV
cache only the last position is used, and nothing shows. Without one, the lengths differ by one and the rank that
finished *first* crashes. Gradient checkpointing in train mode turns the cache off, whatever `use_cache` says.

**Fix.** Call `model.eval()` and pass `use_cache=True` around `generate`, or turn checkpointing off while generating,
as TRL does from 0.22.0. transformers 4.46.3, 4.49.0 and 4.57.1 fail; 4.45.2 and 5.27.1 do not.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format.parts import CallSite
from zerowatch._known.advice import Advice, Change, either
from zerowatch._known.releases import Release, Releases, Versions

_TRANSFORMERS_FIX = Release("transformers", "5.27.1")
_TRL_FIX = Release("trl", "0.22.0")
UNDER_TRL = Releases(since=(Release("transformers", "4.46.0"),), fixed_in=(_TRL_FIX, _TRANSFORMERS_FIX))
_EVALUATE = "call model.eval() and pass use_cache=True around generate"
_NO_CHECKPOINTING = "gradient_checkpointing: false"


def _fix(versions: Versions, site: CallSite, is_checkpointing: bool) -> str:
    upgrade = _TRANSFORMERS_FIX.upgrade(versions)
    if not is_checkpointing:
        return either("pass use_cache=True to generate", upgrade)
    if site.passes_through("trl"):
        return either(
            _TRL_FIX.upgrade(versions),
            Advice("set gradient_checkpointing=False", Change("trainer", "gradient_checkpointing", False)),
            upgrade,
        )
    return either(_EVALUATE, upgrade)


def fix_in_configuration(versions: Versions) -> str:
    return either(_TRL_FIX.upgrade(versions), f"set {_NO_CHECKPOINTING}")


def _lengths(failure: Failure) -> tuple[int, int] | None:
    """The lengths of the ids and of the mask in generate's own loop."""
    for frame in failure.frames:
        if "generation" in frame.library and frame.function != "generate":
            shapes = {tensor.name: tensor.shape for tensor in frame.tensors}
            mask = shapes.get("model_kwargs.attention_mask") or shapes.get("model_kwargs.cache_position")
            ids = shapes.get("input_ids")
            if mask and ids:
                return ids[-1], mask[-1]
    return None


def explain(case: Case, failure: Failure) -> Finding | None:
    generation = failure.origin.generation
    lengths = _lengths(failure)
    if not generation or not generation.synced or not lengths or lengths[1] <= lengths[0]:
        return None
    is_checkpointing = generation.checkpointing and generation.training
    has_no_cache = is_checkpointing or generation.use_cache is False
    if not has_no_cache or failure.note.type not in ("RuntimeError", "IndexError", "ValueError"):
        return None
    site = failure.names.site(generation.site)
    made = f" after {counted(lengths[0] - generation.prompt_shape[-1], 'token')}" if generation.prompt_shape else ""
    why_synced = "as asked" if generation.asked_synced else "which ZeRO-3 turns on"
    wont_help = ["a longer maximum length"]
    if is_checkpointing:
        wont_help.insert(0, "use_cache=True alone, while checkpointing is on in train mode")
    return failure.finding(
        "a rank finished generating first, and its dummy passes ran with no KV cache",
        symptom="generate-off-by-one",
        sites=[Site.of("the generate call", site)],
        evidence=[
            f"{rank_list([failure.process.rank]).capitalize()} finished{made}. Under synced_gpus, "
            f"{why_synced}, it kept "
            "running passes for the sake of the others.",
            f"Those grew its attention mask to {lengths[1]}, while its ids stayed at {lengths[0]}.",
            "That goes wrong only without a KV cache: "
            + ("gradient checkpointing in train mode turns it off." if is_checkpointing else "use_cache was False."),
        ],
        fix=_fix(case.versions, site, is_checkpointing),
        wont_help=wont_help,
    )


CAUSE = Cause(
    "synced-generation-without-cache",
    __doc__,
    symptoms=("generate-off-by-one",),
    settings={
        "llamafactory": "disable_gradient_checkpointing: true",
        "swift": _NO_CHECKPOINTING,
        "trl": _NO_CHECKPOINTING,
    },
    explain=explain,
)
