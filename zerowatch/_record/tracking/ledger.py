"""What a rank's memory holds, from the sizes of DeepSpeed's own tensors."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any

from zerowatch._format.parts import Account, Ledger
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.memory import device_capacity, resident_bytes
from zerowatch._record.tracking.tensors import is_tensor, own_parameters, walk_modules, without_overrides

_Entry = tuple[Account, Any]


def _weights(root: Any, is_in_gather: bool) -> Iterator[_Entry]:
    for _, module in walk_modules(root):
        for _, parameter in own_parameters(module):
            zero = vars(parameter)
            yield "gradients", parameter.grad if parameter.is_leaf else None
            if "ds_status" not in zero:
                yield "whole", parameter
                continue
            yield "partitioned", zero.get("ds_tensor")
            yield "partitioned", zero.get("ds_secondary_tensor")
            if zero["ds_persist"]:
                yield "persistent", parameter
            elif zero["ds_active_sub_modules"]:
                yield "in-use", parameter
            else:
                yield "held" if is_in_gather else "prefetched", parameter


def _training_state(optimizer: Any) -> Iterator[_Entry]:
    """Of stage 3, and what stages 1 and 2 name alike or nearly so."""
    zero = vars(optimizer)
    for buffer in (zero.get("grad_partitions_flat_buffer"), *zero.get("grad_partitions_flat_buffers", {}).values()):
        yield "gradients", buffer
    for master in (*zero.get("fp32_partitioned_groups_flat", ()), *zero.get("single_partition_of_fp32_groups", ())):
        yield "optimizer", master
        yield "gradients", getattr(master, "grad", None)
    for state in list(getattr(zero.get("optimizer", optimizer), "state", {}).values()):
        if isinstance(state, dict):
            yield from (("optimizer", value) for value in state.values())


def _buckets(optimizer: Any) -> Iterator[_Entry]:
    zero = vars(optimizer)
    yield "buckets", zero.get("_DeepSpeedZeroOptimizer_Stage3__ipg_bucket_flat_buffer")
    for bucket in zero.get("ipg_buckets", {}).values():
        yield "buckets", getattr(bucket, "buffer", None)


def _entries(context: Context) -> Iterator[_Entry]:
    is_in_gather = "gather" in context.phases.open_names()
    engines = [engine for engine, state in context.engines.by_engine.items() if state.trains]
    for engine in engines:
        yield from _buckets(engine.optimizer)  # first, because a gradient on its way is a view of one
        yield from _weights(engine.module, is_in_gather)
        yield from _training_state(engine.optimizer)
    for model in list(context.models.by_root.values()):
        root = model.modules[0]()
        if root is not None and not any(root is engine.module for engine in engines):
            for account, tensor in _weights(root, is_in_gather):
                yield "other-models" if engines else account, tensor


def _add_up(ledger: Ledger, entries: Iterable[_Entry]) -> None:
    """By storage: many of the tensors are views of one buffer."""
    seen = set()
    for account, tensor in entries:
        if not is_tensor(tensor) or hasattr(type(tensor), "materialize") or tensor.is_meta:
            continue
        try:
            storage = tensor.untyped_storage()
            place = storage.data_ptr()
            size = storage.nbytes()
        except RuntimeError as error:  # it is sparse, or a wrapper
            raise_if_interruption(error)
            continue
        if size and (tensor.is_cpu, place) not in seen:
            seen.add((tensor.is_cpu, place))
            accounts = ledger.host if tensor.is_cpu else ledger.device
            accounts[account] = accounts.get(account, 0) + (resident_bytes(place, size) if tensor.is_cpu else size)


def take_ledger(context: Context) -> Ledger:
    levels = context.memory.levels()
    ledger = Ledger(host={}, device={}, host_total=levels.resident, device_total=levels.device)
    ledger.device_reserved = levels.reserved
    ledger.device_capacity = device_capacity()
    with without_overrides():
        _add_up(ledger, _entries(context))
    return ledger
