"""Calls of transformers' `generate`: whether ranks keep in step, the cache, checkpointing and lengths."""

from __future__ import annotations

from typing import Any

from zerowatch._probes.coordinator import sample_hooks
from zerowatch._probes.probe import Finish, Probe
from zerowatch._probes.tensors import is_tensor
from zerowatch._probes.watch import Watch

probe = Probe("generation")


def _option(model: Any, kwargs: dict[str, Any], name: str) -> bool | int | None:
    sources = (kwargs.get("generation_config"), getattr(model, "generation_config", None))
    values = (kwargs.get(name), *(getattr(source, name, None) for source in sources))
    return next((value for value in values if isinstance(value, bool | int)), None)


def _is_checkpointing(model: Any) -> bool:
    """Where the new name exists, the old one warns."""
    is_renamed = hasattr(type(model), "is_activation_checkpointing")
    return bool(getattr(model, "is_activation_checkpointing" if is_renamed else "is_gradient_checkpointing", False))


def _generate(watch: Watch, model: Any, /, *args: Any, **kwargs: Any) -> Finish:
    sample_hooks(watch)
    inputs = (*args[:1], *(kwargs.get(name) for name in ("inputs", "input_ids", "inputs_embeds")))
    prompt = next(filter(is_tensor, inputs), None)
    site = watch.sites.here()
    facts = {
        "site": site,
        "class": type(model).__name__,
        "prompt_shape": None if prompt is None else list(prompt.shape),
        "asked_synced": kwargs.get("synced_gpus"),
        "synced": None,  # what generate settled on; known once its loop runs
        "training": model.training,
        "checkpointing": _is_checkpointing(model),
        "passes": 0,
        **{name: _option(model, kwargs, name) for name in ("use_cache", "max_new_tokens", "max_length")},
    }
    outer, watch.generation = watch.generation, facts
    leave = watch.enter_phase("generate", site=site)

    def finish(error: BaseException | None) -> None:
        watch.generation = outer
        watch.recorder.note("generate", facts, pin=(site, facts["synced"]))
        leave(error)

    return finish


def _count_pass(watch: Watch, /, *args: Any, **kwargs: Any) -> None:
    if watch.generation is not None:
        # Its first argument, "this rank has finished", can be a tensor: reading it would synchronise.
        watch.generation["synced"] = (args[2] if len(args) > 2 else kwargs.get("synced_gpus")) is True
        watch.generation["passes"] += 1
        watch.recorder.progress += 1


@probe.on_import("transformers.generation.utils")
def _attach(module: Any) -> None:
    probe.wrap(module.GenerationMixin, "generate", _generate)
    probe.wrap(module.GenerationMixin, "_has_unfinished_sequences", _count_pass)
