"""What happens to partitioned weights outside an engine: where they are made, copied and saved."""

from __future__ import annotations

import inspect
import itertools
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from zerowatch._capture.stacks import describe_frame, describe_site, outward
from zerowatch._probes.probe import Finish, Probe
from zerowatch._probes.tensors import (
    is_empty,
    is_module,
    is_placeholder,
    is_tensor,
    join,
    own_parameters,
    own_state,
    walk_modules,
)
from zerowatch._probes.watch import Watch
from zerowatch._wrapping import hide_own_frame

probe = Probe("weights")
_MOST_COPIES = 20_000


def _partition(watch: Watch, init: Any, *_: Any, **__: Any) -> None:
    """One note for each line that builds a model, not for each of the constructors beneath it."""
    frames = list(outward(sys._getframe(1)))  # not this frame: that would be a cycle, and keep the callers' locals
    constructors = [place for place, frame in enumerate(frames) if frame.f_code.co_name == "__init__"]
    outside = frames[constructors[-1] + 1 :] if constructors else frames
    builder = [(id(frame.f_code), frame.f_lasti) for frame in outside]
    watch.recorder.progress += 1
    if builder != watch.builder:
        watch.builder = builder
        site = describe_site(describe_frame(frame, frame.f_lineno) for frame in outside)
        first = next(vars(owner)["param_id"] for owner in type(init).__mro__ if "param_id" in vars(owner))
        watch.recorder.note("partitioned", {"first": first, "where": site}, pin=first)


def _note_copy(watch: Watch, original: Any, copy: Any) -> None:
    site = watch.sites.here()
    if len(watch.copies) < _MOST_COPIES:
        watch.copies[id(copy)] = site  # by id alone: a weak reference would make torch refuse to swap the tensor
    watch.recorder.note("copy", {"site": site, "parameter": original.ds_id}, pin=repr(watch.site(site)["frames"]))


def _observe_copy(original: Any) -> Callable[..., Any]:
    def deep_copy(parameter: Any, memo: Any) -> Any:
        try:
            copy = original(parameter, memo)
        except BaseException as error:
            hide_own_frame(error)
            raise
        if is_placeholder(parameter):
            probe.run(_note_copy, parameter, copy)
        return copy

    return deep_copy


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


def _note_save(watch: Watch, contents: Any, how: str, path: Any = None) -> None:
    if watch.builder is None and not watch.offloads.items():
        return
    tensors = list(_saved_tensors(contents))
    empty = [(name, tensor) for name, tensor in tensors if is_empty(tensor)]
    if not empty:
        return
    # A state dict's tensors have lost DeepSpeed's marks, so they are known by the ends of their names.
    modules = (module for model in list(watch.models.by_root.values()) for _, module in model.living())
    endings = {name for module in modules for name, _, tensor in own_state(module) if is_placeholder(tensor)}
    endings = endings or {"weight", "bias"}
    names = [name for name, tensor in empty if is_placeholder(tensor) or name.rpartition(".")[2] in endings]
    if names and not _is_deepspeed_saving():
        site = watch.sites.here()
        file = os.path.basename(path) if isinstance(path, str | os.PathLike) else None
        facts = {
            "site": site,
            "how": how,
            "path": file,
            "empty": len(names),
            "tensors": len(tensors),
            "names": names[:8],
            "beside_main": watch.is_saving_beside_main,
        }
        watch.recorder.note("empty-save", facts, pin=repr(watch.site(site)["frames"]))


def _torch_save(watch: Watch, obj: Any, f: Any = None, *_: Any, **__: Any) -> None:
    _note_save(watch, obj, "torch.save", f)


def _safetensors_save(watch: Watch, tensors: Any, filename: Any = None, *_: Any, **__: Any) -> None:
    _note_save(watch, tensors, "safetensors", filename)


def _save_pretrained(watch: Watch, model: Any, /, *args: Any, **kwargs: Any) -> Finish | None:
    method = sys.modules["transformers.modeling_utils"].PreTrainedModel.save_pretrained
    only_rank_0_writes = "save_function" not in inspect.signature(method).parameters  # from transformers 5
    if kwargs.get("is_main_process") is False or (watch.rank and (only_rank_0_writes or "state_dict" in kwargs)):
        # The usual call on every rank, of which only the first has weights. transformers 4 lets the others write too.
        watch.is_saving_beside_main = True
        return lambda _: setattr(watch, "is_saving_beside_main", False)
    # It takes empty weights for copies of each other and drops them, so the file's writer may never see them.
    given = kwargs.get("state_dict", next((argument for argument in args[1:] if isinstance(argument, dict)), None))
    _note_save(
        watch, model if given is None else given, "save_pretrained", args[0] if args else kwargs.get("save_directory")
    )
    return None


@probe.on_import("deepspeed.runtime.zero.partition_parameters")
def _attach(module: Any) -> None:
    probe.wrap(module.Init, "_convert_to_deepspeed_param", _partition, wakes="deepspeed")
    probe.replace(sys.modules["torch"].nn.Parameter, "__deepcopy__", _observe_copy)


@probe.on_import("torch")
def _attach_torch(torch: Any) -> None:
    probe.wrap(torch.serialization, "save", _torch_save)
    torch.save = torch.serialization.save


@probe.on_import("safetensors.torch")
def _attach_safetensors(module: Any) -> None:
    original = module.save_file
    for writer in ("save_file", "save"):
        probe.wrap(module, writer, _safetensors_save)
    # With the callback, these have already bound it under a name of their own.
    for user in map(sys.modules.get, ("peft.peft_model", "accelerate.utils.other", "transformers.modeling_utils")):
        if user is not None and vars(user).get("safe_save_file") is original:
            vars(user)["safe_save_file"] = module.save_file


@probe.on_import("transformers.modeling_utils")
def _attach_transformers(module: Any) -> None:
    probe.wrap(module.PreTrainedModel, "save_pretrained", _save_pretrained)
