"""Loads of weights that leave a part of the model as it was."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any, Literal

from zerowatch._format import notes
from zerowatch._record.hooks.probe import stateless_probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.tensors import is_module, join, own_state, walk_modules, whole_bytes

probe = stateless_probe("loading")


def _elements(tensor: Any) -> int:
    return 0 if hasattr(type(tensor), "materialize") else int(vars(tensor).get("ds_numel") or tensor.numel())


def _prefix_between(longer: Collection[str], shorter: Collection[str]) -> str:
    """Such as "module.", if most of the shorter keys are among the longer ones with that before them."""
    candidates = set(longer)
    example = min(shorter, default="")
    for key in sorted(candidates):
        if key.endswith(f".{example}"):
            prefix = key.removesuffix(example)
            if 2 * sum(prefix + name in candidates for name in shorter) > len(shorter):
                return prefix
    return ""


def _note_load(
    context: Context,
    how: Literal["from_pretrained", "load_state_dict"],
    model: Any,
    missing: set[str],
    unexpected: Collection[str],
    mismatched: int = 0,
) -> None:
    body = str(getattr(type(model), "base_model_prefix", ""))
    if how == "load_state_dict" or body not in vars(model)["_modules"]:
        body = ""
    names: list[str] = []
    seen: set[int] = set()
    total = lost = buffers = 0
    for prefix, module in walk_modules(model):
        if body and prefix.partition(".")[0] not in (body, "lm_head"):  # any other head is meant to be new
            continue
        for name, kind, tensor in own_state(module):
            if id(tensor) in seen:  # it is tied to one that came before
                continue
            seen.add(id(tensor))
            size = _elements(tensor) if kind == "parameter" else 0
            total += size
            if join(prefix, name) in missing:
                names.append(join(prefix, name))
                lost += size
                buffers += kind == "buffer"
    if not names:
        return
    note = notes.WeightsLoaded(
        site=context.sites.here(),
        how=how,
        class_=type(model).__name__,
        missing=names[:8],
        count=len(names),
        share=lost / max(total, 1),
        unexpected=len(unexpected),
        mismatched=mismatched,
        buffers=buffers,
        prefix_to_add=_prefix_between(missing, unexpected)[:80],
        prefix_to_strip=_prefix_between(unexpected, missing)[:80],
    )
    context.recorder.note(note, pin=(note.site, note.class_))


def _load_state_dict(context: Context, result: Any, model: Any, /, state_dict: Any = (), *_: Any, **__: Any) -> None:
    """Loading a part of a model is usual. Loading keys of which most fit nowhere is not."""
    missing = getattr(result, "missing_keys", ())
    unexpected = getattr(result, "unexpected_keys", ())
    if missing and unexpected and 2 * len(unexpected) > len(state_dict):
        _note_load(context, "load_state_dict", model, set(missing), unexpected)


def _from_pretrained(context: Context, result: Any, /, *args: Any, **kwargs: Any) -> None:
    if hasattr(result, "missing_keys"):
        model = next(filter(is_module, (*args, *kwargs.values())))
        missing = result.missing_keys
        unexpected = result.unexpected_keys
        mismatched = result.mismatched_keys
    elif type(result) is tuple and len(result) > 3 and is_module(result[0]):
        model, missing, unexpected, mismatched = result[:4]
    else:
        return
    note = notes.Pretrained(site=context.sites.here(), class_=type(model).__name__, whole_bytes=whole_bytes(model))
    context.recorder.note(note, pin=(note.site, note.class_))
    other_shapes = {entry if type(entry) is str else entry[0] for entry in mismatched}
    if missing or other_shapes:
        _note_load(context, "from_pretrained", model, {*missing, *other_shapes}, unexpected, len(other_shapes))


@probe.on_import("torch.nn.modules.module")
def _attach_torch(module: Any) -> None:
    probe.watch_result(module.Module, "load_state_dict", _load_state_dict)


@probe.on_import("transformers.modeling_utils")
def _attach_transformers(module: Any) -> None:
    model = module.PreTrainedModel
    # Where the first exists, tied weights count as missing until it has run.
    name = "_finalize_model_loading" if hasattr(model, "_finalize_model_loading") else "_load_pretrained_model"
    probe.watch_result(model, name, _from_pretrained, is_any_method=True)
