"""A finished rank's dummy forwards outgrew its ids.

Under ZeRO-3, `generate` turns `synced_gpus` on: a rank that has finished keeps running forward passes, so that the
others can still gather weights. Those passes lengthen its attention mask and positions, but not its ids. With a KV
cache only the last position is used, and nothing shows. Without one, the lengths differ by one and the rank that
finished *first* crashes. Gradient checkpointing in train mode turns the cache off, whatever `use_cache` says.

**Fix.** Call `model.eval()` and pass `use_cache=True` around `generate`, or turn checkpointing off while generating,
as TRL does from 0.22.0. transformers 4.46.3, 4.49.0 and 4.57.1 fail; 4.45.2 and 5.27.1 do not.
"""

from __future__ import annotations

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import counted, either, rank_list, upgrade


def _lengths(failure: Failure) -> tuple[int, int] | None:
    """The lengths of the ids and of the mask in generate's own loop."""
    for frame in failure.frames:
        if "generation" in frame.get("library", "") and frame["function"] != "generate":
            shapes = {tensor["name"]: tensor["shape"] for tensor in frame.get("tensors", ())}
            mask = shapes.get("model_kwargs.attention_mask") or shapes.get("model_kwargs.cache_position")
            if mask and shapes.get("input_ids"):
                return shapes["input_ids"][-1], mask[-1]
    return None


def explain(case: Case, failure: Failure) -> Finding | None:
    generation, lengths = failure.origin["generation"], _lengths(failure)
    if not generation or not generation["synced"] or not lengths or lengths[1] <= lengths[0]:
        return None
    is_checkpointing = generation["checkpointing"] and generation["training"]
    if not (is_checkpointing or generation["use_cache"] is False) or failure.note["type"] not in (
        "RuntimeError",
        "IndexError",
        "ValueError",
    ):
        return None
    site = failure.names.site(generation["site"])
    made = (
        f" after {counted(lengths[0] - generation['prompt_shape'][-1], 'token')}" if generation["prompt_shape"] else ""
    )
    why_synced = "as asked" if generation["asked_synced"] else "which ZeRO-3 turns on"
    options = [
        "call model.eval() and pass use_cache=True around generate"
        if is_checkpointing
        else "pass use_cache=True to generate"
    ]
    if is_checkpointing and any(call.startswith("trl ") for call in site["through"]):
        options = [*upgrade(case.versions, "trl", "0.22.0"), "set gradient_checkpointing=False"]
    return failure.finding(
        "a rank finished generating first, and its dummy passes ran with no KV cache",
        symptom="generate-off-by-one",
        sites=[Site.of("the generate call", site)],
        evidence=[
            f"{rank_list([failure.process.rank]).capitalize()} finished{made}. Under synced_gpus, "
            f"{why_synced}, it kept "
            "running passes for the sake of the others.",
            f"Those grew its attention mask to {lengths[1]}, while its ids stayed at {lengths[0]}.",
            "There was no KV cache to hide that: "
            + ("gradient checkpointing in train mode turns it off." if is_checkpointing else "use_cache was False."),
        ],
        fix=either([*options, *upgrade(case.versions, "transformers", "5.27.1")]),
        wont_help=["use_cache=True alone, while checkpointing is on in train mode"] * is_checkpointing
        + ["a longer maximum length"],
    )


RULE = Rule("synced-generation-without-cache", __doc__, ("generate-off-by-one",), explain)
