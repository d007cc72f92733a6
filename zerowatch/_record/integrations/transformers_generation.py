"""Calls of transformers' `generate`: whether ranks keep in step, the cache, checkpointing and lengths."""

from __future__ import annotations

from typing import Any

from zerowatch._format import notes
from zerowatch._format.parts import Generation
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.integrations import deepspeed_curves
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.tensors import is_tensor


def _option(model: Any, kwargs: dict[str, Any], name: str) -> bool | int | None:
    sources = (kwargs.get("generation_config"), getattr(model, "generation_config", None))
    values = (kwargs.get(name), *(getattr(source, name, None) for source in sources))
    return next((value for value in values if isinstance(value, bool | int)), None)


def _is_checkpointing(model: Any) -> bool:
    """Where the new name exists, the old one warns."""
    is_renamed = hasattr(type(model), "is_activation_checkpointing")
    return bool(getattr(model, "is_activation_checkpointing" if is_renamed else "is_gradient_checkpointing", False))


class Generations:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.current: Generation | None = None

    def generate(self, model: Any, /, *args: Any, **kwargs: Any) -> Finish:
        context = self._context
        context.engines.count_hooks()
        deepspeed_curves.probe.run(deepspeed_curves.Curves.write_finished)  # sampling from NaN would end the device
        inputs = (*args[:1], *(kwargs.get(name) for name in ("inputs", "input_ids", "inputs_embeds")))
        prompt = next(filter(is_tensor, inputs), None)
        generation = Generation(
            site=context.sites.here(),
            class_=type(model).__name__,
            prompt_shape=None if prompt is None else list(prompt.shape),
            asked_synced=kwargs.get("synced_gpus"),
            synced=None,
            training=model.training,
            checkpointing=_is_checkpointing(model),
            passes=0,
            use_cache=_option(model, kwargs, "use_cache"),
            max_new_tokens=_option(model, kwargs, "max_new_tokens"),
            max_length=_option(model, kwargs, "max_length"),
        )
        outer = self.current
        self.current = generation
        leave = context.phases.enter("generate", site=generation.site)

        def finish(error: BaseException | None) -> None:
            self.current = outer
            context.recorder.note(notes.Generate(**vars(generation)), pin=(generation.site, generation.synced))
            leave(error)

        return finish

    def count_pass(self, /, *args: Any, **kwargs: Any) -> None:
        if self.current is not None:
            # Its first argument, "this rank has finished", can be a tensor: reading it would synchronise.
            self.current.synced = (args[2] if len(args) > 2 else kwargs.get("synced_gpus")) is True
            self.current.passes += 1
            self._context.recorder.progress += 1


probe = Probe("generation", Generations)


@probe.on_import("transformers.generation.utils")
def _attach(module: Any) -> None:
    probe.wrap(module.GenerationMixin, "generate", Generations.generate)
    probe.wrap(module.GenerationMixin, "_has_unfinished_sequences", Generations.count_pass)
