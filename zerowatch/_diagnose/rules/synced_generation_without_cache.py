"""Finds the cause `synced-generation-without-cache` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import synced_generation_without_cache as known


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
    generation, lengths = failure.origin.generation, _lengths(failure)
    if not generation or not generation.synced or not lengths or lengths[1] <= lengths[0]:
        return None
    is_checkpointing = generation.checkpointing and generation.training
    has_no_cache = is_checkpointing or generation.use_cache is False
    if not has_no_cache or failure.note.type not in ("RuntimeError", "IndexError", "ValueError"):
        return None
    site = failure.names.site(generation.site)
    made = f" after {counted(lengths[0] - generation.prompt_shape[-1], 'token')}" if generation.prompt_shape else ""
    why_synced = "as asked" if generation.asked_synced else "which ZeRO-3 turns on"
    wont_help = [known.LENGTH_WONT_HELP]
    if is_checkpointing:
        wont_help.insert(0, known.CACHE_ALONE_WONT_HELP)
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
        fix=known.fix(case.versions, site, is_checkpointing),
        wont_help=wont_help,
    )


RULE = Rule(known.CAUSE, explain=explain)
