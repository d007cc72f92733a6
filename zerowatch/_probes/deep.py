"""`ZEROWATCH=deep`: the checks that read tensor values, and so synchronise, or that look at every module's call."""

from __future__ import annotations

import sys
from typing import Any

from zerowatch._probes.probe import Finish, Probe
from zerowatch._probes.tensors import describe_tensor, is_tensor, own_state, without_overrides
from zerowatch._probes.traced import observed
from zerowatch._probes.watch import Watch
from zerowatch._settings import is_deep

probe = Probe("deep")


def _checksum(parameter: Any) -> tuple[int, ...]:
    """Of the bits, so that it is exact. It stays in memory: only "changed" is recorded."""
    torch = sys.modules["torch"]
    flat = parameter.data.reshape(-1)
    bits = flat.view({1: torch.int8, 2: torch.int16, 4: torch.int32}.get(flat.element_size(), torch.int64))
    return tuple(
        int(part.sum(dtype=bits.dtype if bits.element_size() > 2 else torch.int32))
        for part in (bits, bits[::3], bits[1::7])
    )


def _enter(watch: Watch, context: Any) -> Finish | None:
    if not context.enabled:
        return None
    site = watch.sites.here()
    # TRL merges adapters into gathered weights and relies on that being thrown away.
    if any(call.startswith(("trl ", "deepspeed DeepSpeedEngine")) for call in watch.site(site)["through"]):
        return None

    def finish(error: BaseException | None) -> None:
        if error is None:
            watch.checksums.put(context, (site, [_checksum(parameter) for parameter in context.params]))

    return finish


def _exit(watch: Watch, context: Any, *_: Any) -> None:
    if (before := watch.checksums.get(context)) is None:
        return
    site, sums = before
    pairs = zip(context.params, sums, strict=True)
    changed = [parameter.ds_id for parameter, old in pairs if parameter.numel() and _checksum(parameter) != old]
    if changed:
        facts = {"site": site, "parameters": changed[:16], "count": len(changed), "modifier_rank": context.src_rank}
        watch.recorder.note("write", facts, pin=(site, context.src_rank))


def _compare(watch: Watch, module: Any, inputs: Any, output: Any) -> None:
    given = [(f"input {place}", value) for place, value in enumerate(inputs) if is_tensor(value) and value.dim()]
    own = [(name, tensor) for name, _, tensor in own_state(module) if tensor.dim()]
    result = output[0] if type(output) is tuple and output else output
    tensors = given + own
    floats = [tensor.dtype for _, tensor in tensors if tensor.is_floating_point()]
    # Mixed dtypes are common and harmless, unless they change the dtype of what flows on.
    is_dtype_changed = len(set(floats)) > 1 and is_tensor(result) and result.dtype != floats[0]
    is_autocast = sys.modules["torch"]._C._is_any_autocast_enabled()
    what = "dtypes" if is_dtype_changed and not is_autocast else None
    if len({tensor.device for _, tensor in tensors}) > 1:
        what = "devices"
    if what and given and watch.disagreed != (watch.last_pass, what):
        watch.disagreed = watch.last_pass, what
        described = [{"name": name, **describe_tensor(tensor)} for name, tensor in tensors[:8]]
        facts = {
            "what": what,
            "module": watch.models.index_of(module),
            "class": type(module).__name__,
            "tensors": described,
        }
        watch.recorder.note("disagreement", facts, pin=(facts["module"], facts["class"]))


def _attach_gathers(module: Any) -> None:
    probe.wrap(module.GatheredParameters, "__enter__", _enter)
    probe.wrap(module.GatheredParameters, "__exit__", _exit)


def _after_call(_: None, args: tuple[Any, ...], output: Any, error: BaseException | None) -> None:
    if error is None:
        with without_overrides():
            probe.run(_compare, args[0], args[1:], output)


def _attach_modules(module: Any) -> None:
    # Not a global forward hook: torch.compile warns of those, and traces them.
    probe.replace(module.Module, "_call_impl", lambda original: observed(original, lambda *_: None, _after_call))


if is_deep():
    probe.on_import("deepspeed.runtime.zero.partition_parameters")(_attach_gathers)
    probe.on_import("torch.nn.modules.module")(_attach_modules)
