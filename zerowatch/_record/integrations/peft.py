"""Where adapters are added, and those that are merged into weights that are not whole."""

from __future__ import annotations

from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks.probe import stateless_probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.tensors import is_placeholder, own_parameters, walk_modules

probe = stateless_probe("peft")


def _has_empty_base(layer: Any) -> bool:
    base = vars(layer)["_modules"].get("base_layer")
    if base is None or vars(layer).get("merged_adapters"):
        return False
    return any(name == "weight" and is_placeholder(weight) for name, weight in own_parameters(base))


def _merge(context: Context, tuner: Any, /, *_: Any, merge: bool = True, **__: Any) -> Finish | None:
    empty = [name for name, layer in walk_modules(tuner) if _has_empty_base(layer)] if merge else []
    if not empty:
        return None
    names = [name.removeprefix("model.") for name in empty[:8]]
    note = notes.EmptyMerge(site=context.sites.here(), modules=names, count=len(empty))

    def finish(error: BaseException | None) -> None:
        if error is None:
            context.recorder.note(note, pin=note.site)

    return finish


def _inject(context: Context, /, *_: Any, **__: Any) -> None:
    note = notes.Adapter(site=context.sites.here())
    context.recorder.note(note, pin=note.site)


def _wrap_merges(owner: type) -> None:
    for method in ("merge_adapter", "_unload_and_optionally_merge"):
        if method in vars(owner):
            probe.wrap(owner, method, _merge)


@probe.on_import("peft.tuners.tuners_utils")
def _attach(module: Any) -> None:
    probe.wrap(module.BaseTuner, "inject_adapter", _inject)
    _wrap_merges(module.BaseTuner)


@probe.on_import("peft.tuners.lora.model")
def _attach_lora(module: Any) -> None:
    _wrap_merges(module.LoraModel)  # older releases give each tuner its own
