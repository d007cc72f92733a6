"""Every collective. `ProcessGroup` is the one place that DeepSpeed's, accelerate's and the user's all pass."""

from __future__ import annotations

import itertools
import re
import sys
import threading
from collections.abc import Callable
from typing import Any, Literal

from zerowatch._format import layout, notes, tables
from zerowatch._interruptions import raise_if_interruption, tolerating
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import around, hide_own_frame
from zerowatch._record.tracking.attached import Attached
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.tensors import as_ranges, is_tensor, without_overrides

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
# lane, operation, dtype, the parameters carried, site, grad mode
_CallKey = tuple[str, str, Any, tuple[int, ...] | None, int, bool | None]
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
    with tolerating(Exception):  # private, and not every backend has it
        return min(float(group._get_backend(device).options._timeout.total_seconds()) for device in group._device_types)
    return None


def _owner(group: Any) -> Literal["default", "deepspeed"] | None:
    if group is sys.modules["torch.distributed"].group.WORLD:
        return "default"
    if group is getattr(sys.modules.get("deepspeed.utils.groups"), "_WORLD_GROUP", None):
        return "deepspeed"
    return None


class Collectives:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._recorder = context.recorder
        self._tracer = context.tracer
        self.clock = context.clock
        self._lanes: Attached[str] = Attached()  # by process group
        self._codes: dict[_CallKey, int] = {}
        self._numbers = itertools.count(1)
        self._tracer.lanes = self._lanes.entries
        self._tracer.calls = self._codes

    def _learn_lane(self, group: Any) -> str:
        """A name that all of the group's ranks give it. Empty for a group that may reach outside the job."""
        distributed = sys.modules["torch.distributed"]
        try:
            name = group.group_name
            backend = distributed.get_backend(group)
            if backend == "undefined":  # none was named, so torch chose by the machine's devices
                backend = distributed.get_backend_config(group)
            ranks = distributed.get_process_group_ranks(group)
            place = distributed.get_rank(), distributed.get_world_size()
        except (KeyError, ValueError, RuntimeError, AttributeError) as error:
            raise_if_interruption(error)
            return self._lanes.put(group, "")
        if not re.fullmatch(r"\d+|[0-9a-f]{40}", name):  # torch's own naming; weight-sync groups choose theirs
            return self._lanes.put(group, "")
        lane = name[:8]
        header = self._recorder.header
        self._context.lanes.is_renumbered |= place != (header.rank, header.world)
        if len(ranks) != header.world:
            lane += f"-{layout.stable_key(ranks):x}"
        row = tables.Group(
            lane=lane, ranks=as_ranges(ranks), backend=str(backend), timeout=_timeout(group), owner=_owner(group)
        )
        self._recorder.define("names", row)
        self._context.lanes.groups[lane] = row
        return self._lanes.put(group, lane)

    def _learn_call(self, key: _CallKey) -> int:
        if len(self._codes) < _MOST_CALLS and self._recorder.room("names") > _SPARE_BYTES:
            return self._define(key)
        # A call that is new from here on has no site and no weights, which leaves few kinds of them.
        self._recorder.note_full("calls")
        coarse: _CallKey = (*key[:3], None, 0, None)
        return self._codes.get(coarse) or self._define(coarse)

    def _define(self, key: _CallKey) -> int:
        lane, operation, dtype, carried, site, grad = key
        if operation in ("all_to_all", *layout.UNALIGNED_OPERATIONS):
            self._context.loop.is_model_parallel = True
        dtype = dtype and str(dtype).removeprefix("torch.")
        call = tables.Call(
            id=next(self._numbers),
            lane="" if operation in layout.UNALIGNED_OPERATIONS else lane,
            operation=operation,
            dtype=dtype,
            parameters=as_ranges(carried or ()),
            site=site,
            grad=grad,
            key=layout.stable_key(operation, dtype, carried or ()),
        )
        self._recorder.define("names", call)
        code = self._codes[key] = layout.COLLECTIVE | call.id << layout.INDEX_SHIFT
        if call.lane:
            self._recorder.history.lane_of[code] = lane, call.key
            self._context.lanes.calls[call.id] = lane, operation, dtype
        return code

    def _outside_hooks(self, operation: str, size: int, group: Any) -> tuple[tuple[int, ...] | None, int, bool | None]:
        """The parameters carried, the site and the grad mode of a collective that no module's fetch issued."""
        torch = sys.modules["torch"]
        context = self._context
        fetched = self._tracer.fetched
        shares = context.passes.shares
        site = 0
        grad = None
        # Inside backward and the optimizer step they are DeepSpeed's, many, and from the line that the phase knows.
        if not self._tracer.is_in_update and torch._C._current_graph_task_id() == -1:
            site = context.sites.here()
            grad = torch.is_grad_enabled()
        if operation != "all_gather" or not fetched:
            return None, site, grad
        if site and not context.sites[site].passes_through("deepspeed"):
            return None, site, grad
        if shares and shares[0][1] * group.size() == size:  # they go one at a time
            return (shares.popleft()[0],), site, grad
        return fetched, site, grad

    def record(self, group: Any, operation: str, size: int, dtype: Any) -> None:
        lane = self._lanes.get(group)
        if lane is None:
            lane = self._learn_lane(group)
        key: _CallKey
        if self._tracer.fetching_thread == threading.get_ident():
            key = (lane, operation, dtype, self._tracer.fetched, 0, None)
        else:
            key = (lane, operation, dtype, *self._outside_hooks(operation, size, group))
        code = self._codes.get(key) or self._learn_call(key)
        self._recorder.emit(code | (size & layout.SIZE_MASK) << layout.SIZE_SHIFT)

    def end_wait(self, outer: str) -> None:
        self.clock.switch(outer)

    def on_raise(self) -> None:
        self._tracer.has_collective_raised = True

    def note_default_group(self, exists: bool) -> None:
        self._recorder.progress += 1
        self._recorder.note(notes.DefaultGroup(exists=exists), pin=exists)


probe = Probe("collectives", Collectives)


def _observer(owner: type, method: str, operation: str, measured: int | None) -> Callable[[Any], Callable[..., Any]]:
    tensor: Any = sys.modules["torch"].Tensor

    def build(original: Any) -> Callable[..., Any]:
        def issue(group: Any, *args: Any, **kwargs: Any) -> Any:
            state = probe.state
            outer = None
            if state is not None:
                try:
                    whole: Any = args[measured] if measured is not None and len(args) > measured else None
                    size, dtype = (whole.numel(), whole.dtype) if type(whole) is tensor else measure(whole)
                    state.record(group, operation, size, dtype)
                    outer = state.clock.begin_collective()  # NCCL runs a blocking one on the caller's own stream
                except BaseException as fault:
                    state.on_raise()  # it may have been counted, and an interruption keeps it from being sent
                    if not isinstance(fault, Exception):
                        raise
                    probe.fail(fault)
            try:
                return original(group, *args, **kwargs)
            except BaseException as error:
                hide_own_frame(error)
                probe.run(Collectives.on_raise)
                raise
            finally:
                if outer:
                    probe.run(Collectives.end_wait, outer)

        # pybind11 tells a Python override from a call to the base method by the running frame's name. A
        # shortcut has no frame, so it leaves the subclasses of `owner` to this wrapper.
        issue.__code__ = issue.__code__.replace(co_name=method)
        if measured is None:
            return issue
        settings = {"owner": owner, "tensor": tensor, "operation": operation, "measured": measured}
        return probe.shortcut("collective", issue, original, **settings)

    return build


@probe.on_import("torch.distributed.distributed_c10d")
def _attach(module: Any) -> None:
    if not hasattr(module.ProcessGroup, "allreduce"):
        raise AttributeError("ProcessGroup has no allreduce")
    for method, (operation, measured) in _METHODS.items():
        if hasattr(module.ProcessGroup, method):
            probe.replace(module.ProcessGroup, method, _observer(module.ProcessGroup, method, operation, measured))
    # init_process_group calls this last, and looks it up each time, so `from ... import` cannot bypass it.
    probe.replace(module, "_update_default_pg", lambda original: around(original, after=_on_default_group))


def _on_default_group(group: Any = None, *_: Any, **__: Any) -> None:
    if group is not None:
        Probe.wake("process-group")
    probe.run(Collectives.note_default_group, group is not None)
