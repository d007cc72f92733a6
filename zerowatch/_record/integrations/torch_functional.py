"""Functional collectives, which DTensor and compiled code issue without passing a `ProcessGroup` method."""

from __future__ import annotations

import sys
import threading
from collections.abc import Callable
from typing import Any

from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.hooks.wrapping import disguise, hide_own_frame
from zerowatch._record.integrations.torch_collectives import Collectives, measure, probe

_OPERATIONS = {
    **dict.fromkeys(("all_reduce", "all_reduce_", "all_reduce_coalesced", "all_reduce_coalesced_"), "all_reduce"),
    **dict.fromkeys(("all_gather_into_tensor", "all_gather_into_tensor_out"), "all_gather"),
    **dict.fromkeys(("reduce_scatter_tensor", "reduce_scatter_tensor_out"), "reduce_scatter"),
    "all_gather_into_tensor_coalesced": "all_gather",
    "reduce_scatter_tensor_coalesced": "reduce_scatter",
    "all_to_all_single": "all_to_all",
    **dict.fromkeys(("broadcast", "broadcast_"), "broadcast"),
}
_thread = threading.local()


def _record(
    collectives: Collectives, operation: str, names: list[str], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> bool:
    """False for a call that sends nothing itself: one being traced, or one that a tensor subclass will issue again."""
    torch = sys.modules["torch"]
    given = {**dict(zip(names, args, strict=False)), **kwargs}
    source = given.get(names[0])
    group = given.get("group_name")
    first = source[0] if isinstance(source, list | tuple) and source else source
    is_faked = torch._C._get_dispatch_mode(torch._C._TorchDispatchModeKey.FAKE) is not None
    if type(first) not in (torch.Tensor, torch.nn.Parameter) or is_faked or getattr(first, "is_meta", False):
        return False
    if isinstance(group, str):
        try:
            group = torch._C._distributed_c10d._resolve_process_group(group)
        except RuntimeError as error:  # the call itself is about to say so
            raise_if_interruption(error)
            return False
    if not isinstance(group, torch.distributed.ProcessGroup):
        return False
    # Measured as the same collective is through a ProcessGroup: one rank may run compiled code and another not.
    size, dtype = (0, None) if operation == "all_to_all" else measure(source)
    if operation == "all_gather":
        size *= group.size()
    collectives.record(group, operation, size, dtype)
    return True


def _observe(original: Any, operation: str, names: list[str]) -> Callable[..., Any]:
    def issue(*args: Any, **kwargs: Any) -> Any:
        is_outermost = not getattr(_thread, "is_issuing", False)  # a torch mode calls the operator again
        if is_outermost:
            _thread.is_issuing = probe.run(_record, operation, names, args, kwargs)
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            probe.run(Collectives.on_raise)
            raise
        finally:
            if is_outermost:
                _thread.is_issuing = False

    return disguise(issue, original)


@probe.on_import("torch.distributed._functional_collectives")
def _attach(_: Any) -> None:
    # An operator's `_op` is beneath what torch.compile traces, and both eager and compiled code call it.
    operators = sys.modules["torch"].ops._c10d_functional
    for name, operation in _OPERATIONS.items():
        packet = getattr(operators, name, None)
        if packet is None or "_op" not in vars(packet):
            continue
        names = [argument.name for argument in packet.default._schema.arguments]
        for operator in (packet, packet.default):
            operator._op = _observe(operator._op, operation, names)
        # TorchScript finds an operator by the identity of this function.
        sys.modules["torch.jit._builtins"]._register_builtin(packet._op, packet._qualified_op_name)
