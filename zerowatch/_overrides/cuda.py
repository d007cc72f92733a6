"""Sends to the CPU whatever the job sends to a GPU. `torch.cuda.is_available()` stays false."""

from __future__ import annotations

import importlib
import time
from typing import Any

from zerowatch._format.rehearsal import RANKS
from zerowatch._overrides.trial import answer, current, on_import, override

_DO_NOTHING = (
    "synchronize",
    "empty_cache",
    "set_device",
    "reset_peak_memory_stats",
    "ipc_collect",
    "set_per_process_memory_fraction",
)
_COUNT_NOTHING = (
    "memory_allocated",
    "max_memory_allocated",
    "memory_reserved",
    "max_memory_reserved",
    "current_device",
)
_MEMORY = 80 << 30


def _on_cpu(device: Any) -> Any:
    """A number, where a device is expected, is that of a GPU."""
    is_gpu = type(device) is int or (type(device).__name__ in ("str", "device") and str(device).startswith("cuda"))
    return "cpu" if is_gpu else device


def _with_device(original: Any, *args: Any, **kwargs: Any) -> Any:
    if "device" in kwargs:
        kwargs["device"] = _on_cpu(kwargs["device"])
    kwargs.pop("pin_memory", None)
    return original(*args, **kwargs)


def _to(original: Any, owner: Any, *args: Any, **kwargs: Any) -> Any:
    return _with_device(original, owner, *map(_on_cpu, args[:1]), *args[1:], **kwargs)


class _Event:
    def __init__(self, *_: Any, **__: Any) -> None:
        self._time = 0.0

    def record(self, *_: Any) -> None:
        self._time = time.monotonic()

    def synchronize(self) -> None:
        pass

    def elapsed_time(self, end: _Event) -> float:
        return (end._time - self._time) * 1000


def _cuda_calls(cuda: Any) -> None:
    for name in _DO_NOTHING:
        answer(cuda, name)
    for name in _COUNT_NOTHING:
        answer(cuda, name, 0)
    answer(cuda, "device_count", current().real_ranks)
    answer(cuda, "is_bf16_supported", True)
    answer(cuda, "get_device_capability", (9, 0))
    answer(cuda, "get_device_name", "the CPU of a rehearsal")
    answer(cuda, "mem_get_info", (_MEMORY, _MEMORY))
    cuda.Event = _Event
    cuda.device.__enter__ = cuda.device.__exit__ = lambda *_: None


@on_import("torch")
def _torch(torch: Any) -> None:
    # This cache must hold the real factories, or `with torch.device("meta")` no longer knows them.
    for factory in importlib.import_module("torch.utils._device")._device_constructors():
        name = factory.__name__
        if getattr(torch, name, None) is factory:
            override(torch, name)(_with_device)
    for name in ("zeros_like", "ones_like", "empty_like", "full_like", "rand_like", "randn_like"):
        override(torch, name)(_with_device)
    override(torch.Tensor, "to")(_to)
    override(torch.nn.Module, "to")(_to)
    torch.Tensor.cuda = torch.Tensor.pin_memory = lambda tensor, *_, **__: tensor
    _cuda_calls(torch.cuda)

    @override(torch, "load")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        return original(*args[:1], **{**kwargs, "map_location": "cpu"})

    @override(torch.autocast, "__init__")
    def _(original: Any, autocast: Any, device_type: str, *args: Any, **kwargs: Any) -> None:
        original(autocast, _on_cpu(device_type), *args, **kwargs)

    def on_gloo(original: Any, *args: Any, **kwargs: Any) -> Any:
        kwargs.pop("device_id", None)
        kwargs.pop("device_ids", None)
        if "backend" in kwargs or (original.__name__ == "init_process_group" and not args):
            kwargs["backend"] = "gloo"
        elif original.__name__ == "init_process_group":
            args = ("gloo", *args[1:])
        return original(*args, **kwargs)

    for name in ("init_process_group", "new_group", "barrier"):
        override(torch.distributed, name)(on_gloo)


@on_import("accelerate.state")
def _accelerate(module: Any) -> None:
    @override(module.PartialState, "_prepare_backend")
    def _(original: Any, state: Any, cpu: bool = False, sagemaker: bool = False, backend: Any = None) -> Any:
        if cpu:
            return original(state, cpu, sagemaker, backend)
        return backend or "gloo", module.DistributedType.MULTI_GPU


@on_import("transformers.training_args")
def _transformers(module: Any) -> None:
    answer(module, "is_torch_bf16_gpu_available", True)


@on_import("deepspeed")
def _deepspeed(deepspeed: Any) -> None:
    deepspeed.ops.__compatible_ops__["deepspeed_shm_comm"] = False  # for inference only, and a minute of compiling
    accelerator = type(deepspeed.accelerator.get_accelerator())
    answer(accelerator, "is_fp16_supported", True)
    answer(accelerator, "communication_backend_name", "gloo")
    answer(accelerator, "device_count", RANKS)

    # DeepSpeed 0.18.2 waits only for the last of several gathers. NCCL runs them in order, and gloo does not.
    @override(deepspeed.comm, "all_gather_into_tensor")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        if work := original(*args, **kwargs):
            work.wait()
        return work
