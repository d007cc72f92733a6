"""Every collective. `ProcessGroup` is the one place that DeepSpeed's, accelerate's and the user's all pass."""

from __future__ import annotations

import contextlib
import re
import sys
import threading
from collections.abc import Callable
from typing import Any

from zerowatch._probes.probe import Probe
from zerowatch._probes.tensors import as_ranges, is_tensor, without_overrides
from zerowatch._probes.watch import Watch
from zerowatch._recording import format as fmt
from zerowatch._wrapping import around, hide_own_frame

probe = Probe("collectives")

# method -> (operation, the argument to measure). That argument is the whole, which is equal on all ranks of a
# sound call even where their shares are not. None: no argument has to match. The names vary with torch.
_METHODS: dict[str, tuple[str, int | None]] = {
    **dict.fromkeys(("allreduce", "allreduce_coalesced"), ("all_reduce", 0)),
    **dict.fromkeys(("allgather", "allgather_coalesced", "_allgather_base", "all_gather_single"), ("all_gather", 0)),
    **dict.fromkeys(("allgather_into_tensor_coalesced", "all_gather_single_coalesced"), ("all_gather", 0)),
    **dict.fromkeys(("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"), ("reduce_scatter", 1)),
    **dict.fromkeys(("reduce_scatter_tensor_coalesced", "reduce_scatter_single_coalesced"), ("reduce_scatter", 1)),
    **dict.fromkeys(("alltoall", "alltoall_base", "all_to_all_single"), ("all_to_all", None)),
    **dict.fromkeys(("barrier", "monitored_barrier"), ("barrier", None)),
    **dict.fromkeys(("recv", "recv_anysource"), ("recv", 0)),
    **{name: (name, 0) for name in ("broadcast", "reduce", "scatter", "send")},
    "gather": ("gather", 1),
}
_MOST_CALLS = 40_000
_SPARE_BYTES = 1 << 20  # of the journal's table of names, for the coarse calls that follow a full table


def measure(value: Any) -> tuple[int, Any]:
    """The elements and the dtype of a tensor, or of nested lists of them."""
    if is_tensor(value):
        with without_overrides():
            return value.numel(), value.dtype
    parts = [measure(item) for item in value] if isinstance(value, list | tuple) else []
    return sum(size for size, _ in parts), parts[0][1] if parts else None


def _timeout(group: Any) -> float | None:
    with contextlib.suppress(Exception):  # private, and not every backend has it
        return min(float(group._get_backend(device).options._timeout.total_seconds()) for device in group._device_types)
    return None


def _lane(watch: Watch, group: Any) -> str:
    """A name that all of the group's ranks give it. Empty for a group that may reach outside the job."""
    distributed = sys.modules["torch.distributed"]
    try:
        name, ranks, backend = (
            group.group_name,
            distributed.get_process_group_ranks(group),
            distributed.get_backend(group),
        )
    except (KeyError, ValueError, RuntimeError, AttributeError):
        name, ranks, backend = "", [], ""
    lane = ""
    if re.fullmatch(r"\d+|[0-9a-f]{40}", name):  # torch's own naming; weight-sync groups choose theirs
        lane = name[:8] if len(ranks) == watch.recorder.header["world"] else f"{name[:8]}-{fmt.stable_key(ranks):x}"
        clone = getattr(sys.modules.get("deepspeed.utils.groups"), "_WORLD_GROUP", None)
        facts = {
            "lane": lane,
            "ranks": as_ranges(ranks),
            "backend": str(backend),
            "timeout": _timeout(group),
            "owner": "default" if group is distributed.group.WORLD else "deepspeed" if group is clone else None,
        }
        watch.recorder.define("names", "group", facts)
    return watch.groups.put(group, lane)


def _learn(watch: Watch, key: tuple[Any, ...]) -> int:
    if len(watch.calls) < _MOST_CALLS and watch.recorder.room("names") > _SPARE_BYTES:
        return _define(watch, key)
    # A call that is new from here on has no site and no weights, which leaves few kinds of them.
    watch.recorder.note_full("calls")
    coarse = (*key[:3], None, 0, None)
    return watch.calls.get(coarse) or _define(watch, coarse)


def _define(watch: Watch, key: tuple[Any, ...]) -> int:
    lane, operation, dtype, carried, site, grad = key
    dtype = dtype and str(dtype).removeprefix("torch.")
    call = {
        "id": len(watch.calls) + 1,
        "lane": "" if operation in fmt.UNALIGNED_OPERATIONS else lane,
        "operation": operation,
        "dtype": dtype,
        "parameters": as_ranges(carried or ()),
        "site": site,
        "grad": grad,
        "key": fmt.stable_key(operation, dtype, carried or ()),
    }
    watch.recorder.define("names", "call", call)
    code: int = fmt.COLLECTIVE | call["id"] << fmt.INDEX_SHIFT
    if call["lane"]:
        watch.recorder.history.lane_of[code] = lane, call["key"]
    watch.calls[key] = code
    return code


def _outside_hooks(
    watch: Watch, operation: str, size: int, group: Any
) -> tuple[tuple[int, ...] | None, int, bool | None]:
    """The parameters carried, the site and the grad mode of a collective that no module's fetch issued."""
    torch, site, grad = sys.modules["torch"], 0, None
    # Inside backward and the optimizer step they are DeepSpeed's, many, and from the line that the phase knows.
    if watch.innermost_phase() not in ("backward", "step") and torch._C._current_graph_task_id() == -1:
        site, grad = watch.sites.here(), torch.is_grad_enabled()
    if operation != "all_gather" or not watch.carrying:
        return None, site, grad
    if site and not any(call.startswith("deepspeed ") for call in watch.site(site)["through"]):
        return None, site, grad
    if watch.carrying_shares and watch.carrying_shares[0][1] * group.size() == size:  # they go one at a time
        return (watch.carrying_shares.popleft()[0],), site, grad
    return watch.carrying, site, grad


def record_collective(watch: Watch, group: Any, operation: str, size: int, dtype: Any) -> None:
    lane = watch.groups.get(group)
    if lane is None:
        lane = _lane(watch, group)
    key: tuple[Any, ...]
    if watch.in_fetch == threading.get_ident():
        key = (lane, operation, dtype, watch.carrying, 0, None)
    else:
        key = (lane, operation, dtype, *_outside_hooks(watch, operation, size, group))
    watch.recorder.emit((watch.calls.get(key) or _learn(watch, key)) | (size & fmt.SIZE_MASK) << fmt.SIZE_SHIFT)


def _observer(method: str, operation: str, measured: int | None) -> Callable[[Any], Callable[..., Any]]:
    tensor: Any = sys.modules["torch"].Tensor

    def build(original: Any) -> Callable[..., Any]:
        def issue(group: Any, *args: Any, **kwargs: Any) -> Any:
            watch = probe.watch
            if watch is not None:
                try:
                    whole: Any = args[measured] if measured is not None and len(args) > measured else None
                    size, dtype = (whole.numel(), whole.dtype) if type(whole) is tensor else measure(whole)
                    record_collective(watch, group, operation, size, dtype)
                except Exception as fault:
                    probe.fail(fault)
            try:
                return original(group, *args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                raise

        # pybind11 tells a Python override from a call to the base method by the running frame's name.
        issue.__code__ = issue.__code__.replace(co_name=method)
        return issue

    return build


@probe.on_import("torch.distributed.distributed_c10d")
def _attach(module: Any) -> None:
    if not hasattr(module.ProcessGroup, "allreduce"):
        raise AttributeError("ProcessGroup has no allreduce")
    for method, (operation, measured) in _METHODS.items():
        if hasattr(module.ProcessGroup, method):
            probe.replace(module.ProcessGroup, method, _observer(method, operation, measured))
    # init_process_group calls this last, and looks it up each time, so `from ... import` cannot bypass it.
    probe.replace(module, "_update_default_pg", lambda original: around(original, after=_on_default_group))


def _on_default_group(group: Any = None, *_: Any, **__: Any) -> None:
    if group is not None:
        Probe.wake("process-group")
    probe.run(_note_membership, group is not None)


def _note_membership(watch: Watch, is_member: bool) -> None:
    watch.recorder.progress += 1
    watch.recorder.note("default-group", {"exists": is_member}, pin=is_member)
