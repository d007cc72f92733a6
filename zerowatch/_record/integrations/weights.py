"""What happens to partitioned weights outside an engine: where they are made, copied and saved."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import hide_own_frame
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.sites import describe_frame, describe_site, outward
from zerowatch._record.tracking.tensors import (
    is_empty,
    is_module,
    is_placeholder,
    is_tensor,
    join,
    own_parameters,
    own_state,
    walk_modules,
)
from zerowatch._settings import is_strict

_MOST_COPIES = 20_000


def _saved_tensors(value: Any, name: str = "", depth: int = 0) -> Iterator[tuple[str, Any]]:
    if is_tensor(value):
        yield name, value
    elif is_module(value):
        for prefix, module in walk_modules(value):
            yield from ((join(prefix, own), parameter) for own, parameter in own_parameters(module))
    elif type(value) in (list, tuple) and depth < 3:
        for item in value[:10_000]:
            yield from _saved_tensors(item, name, depth + 1)
    elif issubclass(type(value), dict) and depth < 3:
        for key, item in itertools.islice(dict.items(value), 100_000):
            if type(key) is str:
                yield from _saved_tensors(item, key, depth + 1)


def _is_deepspeed_saving() -> bool:
    """Its own checkpoints hold the shards too. A job's own writer may lie between it and `torch.save`."""
    modules = (str(frame.f_globals.get("__name__")) for frame in outward(sys._getframe(1)))
    return any(module.startswith(("deepspeed.runtime", "deepspeed.checkpoint")) for module in modules)


class Weights:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._builder: object = None  # the stack that last built a partitioned weight
        self._is_saving_beside_main = False
        self._is_saving_empty = False  # so that the writers beneath that call add no notes
        self.copies: dict[int, int] = {}  # id of a placeholder's deep copy -> site

    def partition(self, init: Any, *_: Any, **__: Any) -> None:
        """One note for each line that builds a model, not for each of the constructors beneath it."""
        frames = list(outward(sys._getframe(1)))  # not this frame: that would be a cycle, and keep the callers' locals
        constructors = [place for place, frame in enumerate(frames) if frame.f_code.co_name == "__init__"]
        outside = frames[constructors[-1] + 1 :] if constructors else frames
        builder = [(id(frame.f_code), frame.f_lasti) for frame in outside]
        self._context.recorder.progress += 1
        if builder != self._builder:
            self._builder = builder
            where = describe_site(describe_frame(frame, frame.f_lineno) for frame in outside)
            first = next(vars(owner)["param_id"] for owner in type(init).__mro__ if "param_id" in vars(owner))
            self._context.recorder.note(notes.Partitioned(first=first, where=where), pin=first)

    def _note_once_a_line(self, note: notes.SitedNote) -> None:
        self._context.recorder.note(note, pin=repr(self._context.sites[note.site].frames))

    def note_copy(self, original: Any, copy: Any) -> None:
        site = self._context.sites.here()
        if len(self.copies) < _MOST_COPIES:
            self.copies[id(copy)] = site  # by id alone: a weak reference would make torch refuse to swap the tensor
        self._note_once_a_line(notes.Copy(site=site, parameter=original.ds_id))

    def _placeholders(self, tensors: list[tuple[str, Any]]) -> list[str]:
        empty = [(name, tensor) for name, tensor in tensors if is_empty(tensor)]
        if not empty:
            return []
        # A state dict's tensors have lost DeepSpeed's marks, so they are known by the ends of their names.
        endings = set()
        for module in self._context.models.living_modules():
            endings |= {name for name, _, tensor in own_state(module) if is_placeholder(tensor)}
        endings = endings or {"weight", "bias"}
        return [name for name, tensor in empty if is_placeholder(tensor) or name.rpartition(".")[2] in endings]

    def _watch_save(self, contents: Any, how: str, path: Any) -> Finish | None:
        if self._is_saving_empty or (self._builder is None and not self._context.engines.by_offload.items()):
            return None
        tensors = list(_saved_tensors(contents))
        names = self._placeholders(tensors)
        if not names or _is_deepspeed_saving():
            return None
        note = notes.EmptySave(
            site=self._context.sites.here(),
            how=how,
            path=os.path.basename(path) if isinstance(path, str | os.PathLike) else None,
            empty=len(names),
            tensors=len(tensors),
            names=names[:8],
            beside_main=self._is_saving_beside_main,
        )
        if is_strict() and not note.beside_main:  # the call may be about to replace a good file
            note.is_forestalled = True
            self._note_once_a_line(note)
            return None
        self._is_saving_empty = True

        def finish(error: BaseException | None) -> None:
            self._is_saving_empty = False
            note.has_raised = error is not None
            self._context.recorder.note(note, pin=(repr(self._context.sites[note.site].frames), note.has_raised))

        return finish

    def torch_save(self, obj: Any, f: Any = None, *_: Any, **__: Any) -> Finish | None:
        return self._watch_save(obj, "torch.save", f)

    def safetensors_save(self, tensors: Any, filename: Any = None, *_: Any, **__: Any) -> Finish | None:
        return self._watch_save(tensors, "safetensors", filename)

    def _end_saving_beside_main(self, _: BaseException | None) -> None:
        self._is_saving_beside_main = False

    def save_pretrained(self, model: Any, /, *args: Any, **kwargs: Any) -> Finish | None:
        method = sys.modules["transformers.modeling_utils"].PreTrainedModel.save_pretrained
        only_rank_0_writes = "save_function" not in inspect.signature(method).parameters  # from transformers 5
        is_on_every_rank = only_rank_0_writes or "state_dict" in kwargs
        if kwargs.get("is_main_process") is False or (self._context.rank and is_on_every_rank):
            # Of the usual calls on every rank, only the first has weights. transformers 4 lets the others write too.
            self._is_saving_beside_main = True
            return self._end_saving_beside_main
        # It takes empty weights for copies of each other and drops them, so the file's writer may never see them.
        given = kwargs.get("state_dict", next((argument for argument in args[1:] if isinstance(argument, dict)), None))
        folder = args[0] if args else kwargs.get("save_directory")
        return self._watch_save(model if given is None else given, "save_pretrained", folder)


probe = Probe("weights", Weights)


def _observe_copy(original: Any) -> Callable[..., Any]:
    def deep_copy(parameter: Any, memo: Any) -> Any:
        try:
            copy = original(parameter, memo)
        except BaseException as error:
            hide_own_frame(error)
            raise
        if is_placeholder(parameter):
            probe.run(Weights.note_copy, parameter, copy)
        return copy

    return deep_copy


@probe.on_import("deepspeed.runtime.zero.partition_parameters")
def _attach(module: Any) -> None:
    probe.wrap(module.Init, "_convert_to_deepspeed_param", Weights.partition, wakes="deepspeed")
    probe.replace(sys.modules["torch"].nn.Parameter, "__deepcopy__", _observe_copy)


@probe.on_import("torch")
def _attach_torch(torch: Any) -> None:
    probe.wrap(torch.serialization, "save", Weights.torch_save)
    torch.save = torch.serialization.save


@probe.on_import("safetensors.torch")
def _attach_safetensors(module: Any) -> None:
    original = module.save_file
    for writer in ("save_file", "save"):
        probe.wrap(module, writer, Weights.safetensors_save)
    # With the callback, these have already bound it under a name of their own.
    for user in map(sys.modules.get, ("peft.peft_model", "accelerate.utils.other", "transformers.modeling_utils")):
        if user is not None and vars(user).get("safe_save_file") is original:
            vars(user)["safe_save_file"] = module.save_file


@probe.on_import("transformers.modeling_utils")
def _attach_transformers(module: Any) -> None:
    probe.wrap(module.PreTrainedModel, "save_pretrained", Weights.save_pretrained)
