"""`ZEROWATCH=deep`: the checks that read tensor values, and so synchronise, or that look at every module's call."""

from __future__ import annotations

import math
import sys
from typing import Any, Literal

from zerowatch._format import notes
from zerowatch._format.parts import FirstBadOutput, NamedTensor
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.traced import observed
from zerowatch._record.integrations import deepspeed_curves
from zerowatch._record.tracking.attached import Attached
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.readback import is_capturing, is_readable
from zerowatch._record.tracking.tensors import describe_tensor, is_tensor, own_state, without_overrides


def _checksum(parameter: Any) -> list[int]:
    """Of the bits, so that it is exact. It stays in memory: only "changed" is recorded."""
    torch = sys.modules["torch"]
    flat = parameter.data.reshape(-1)
    bits = flat.view({1: torch.int8, 2: torch.int16, 4: torch.int32}.get(flat.element_size(), torch.int64))
    dtype = bits.dtype if bits.element_size() > 2 else torch.int32
    return [int(part.sum(dtype=dtype)) for part in (bits, bits[::3], bits[1::7])]


def _what_differs(tensors: list[Any], result: Any) -> Literal["devices", "dtypes"] | None:
    if len({tensor.device for tensor in tensors}) > 1:
        return "devices"
    floats = [tensor.dtype for tensor in tensors if tensor.is_floating_point()]
    # Mixed dtypes are common and harmless, unless they change the dtype of what flows on.
    is_dtype_changed = len(set(floats)) > 1 and is_tensor(result) and result.dtype != floats[0]
    if is_dtype_changed and not sys.modules["torch"]._C._is_any_autocast_enabled():
        return "dtypes"
    return None


def _floats(value: Any, depth: int = 0) -> list[Any]:
    if is_readable(value):
        return [value] if value.is_floating_point() and value.element_size() > 1 and value.numel() else []
    if depth < 2 and issubclass(type(value), list | tuple | dict):
        items = dict.values(value) if issubclass(type(value), dict) else value
        return [tensor for item in list(items)[:8] for tensor in _floats(item, depth + 1)]
    return []


def _is_bad(value: Any) -> bool:
    """NaN or +inf. A mask, and scores under one, rightly hold -inf."""
    return any(not tensor.detach().max().item() < math.inf for tensor in _floats(value))


class DeepChecks:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._checksums: Attached[tuple[int, list[list[int]]]] = Attached()  # an open gather's, with its site
        self._noted: object = None  # the pass, and what differed in it

    def enter_gather(self, gather: Any) -> Finish | None:
        if not gather.enabled or is_capturing():
            return None
        site = self._context.sites.here()
        # TRL merges adapters into gathered weights and relies on that being thrown away.
        if any(call.startswith(("trl ", "deepspeed DeepSpeedEngine")) for call in self._context.sites[site].through):
            return None

        def finish(error: BaseException | None) -> None:
            if error is None:
                self._checksums.put(gather, (site, [_checksum(parameter) for parameter in gather.params]))

        return finish

    def exit_gather(self, gather: Any, *_: Any) -> None:
        if (before := self._checksums.get(gather)) is None or is_capturing():
            return
        site, sums = before
        pairs = zip(gather.params, sums, strict=True)
        changed = [parameter.ds_id for parameter, old in pairs if parameter.numel() and _checksum(parameter) != old]
        if changed:
            note = notes.Write(site=site, parameters=changed[:16], count=len(changed), modifier_rank=gather.src_rank)
            self._context.recorder.note(note, pin=(site, gather.src_rank))

    def check_output(self, module: Any, inputs: Any, output: Any) -> None:
        curves = deepspeed_curves.probe.state
        index = self._context.models.index_of(module)
        if curves is not None and curves.bad_output is None and index and _is_bad(output):
            curves.bad_output = FirstBadOutput(module=index, had_bad_input=_is_bad(inputs))

    def check_gradient(self, _: Any, parameter: Any, /, *__: Any, **___: Any) -> None:
        """Before it is reduced, so that it is this rank's own."""
        curves = deepspeed_curves.probe.state
        if curves is None or curves.bad_parameter is not None or not is_readable(parameter.grad):
            return
        if not parameter.grad.isfinite().all():
            curves.bad_parameter = parameter.ds_id

    def compare(self, module: Any, inputs: Any, output: Any) -> None:
        tensors = {f"input {place}": value for place, value in enumerate(inputs) if is_tensor(value) and value.dim()}
        if not tensors:
            return
        tensors |= {name: tensor for name, _, tensor in own_state(module) if tensor.dim()}
        result = output[0] if type(output) is tuple and output else output
        what = _what_differs(list(tensors.values()), result)
        if what is None or self._noted == (self._context.passes.latest, what):
            return
        self._noted = self._context.passes.latest, what
        note = notes.Disagreement(
            what=what,
            module=self._context.models.index_of(module),
            class_=type(module).__name__,
            tensors=[NamedTensor(name=name, **vars(describe_tensor(tensors[name]))) for name in list(tensors)[:8]],
        )
        self._context.recorder.note(note, pin=(note.module, note.class_))


probe = Probe("deep", DeepChecks)


def _after_call(_: None, args: tuple[Any, ...], output: Any, error: BaseException | None) -> None:
    if error is None and probe.state is not None:
        with without_overrides():
            probe.run(DeepChecks.compare, args[0], args[1:], output)
            probe.run(DeepChecks.check_output, args[0], args[1:], output)


@probe.on_import("deepspeed.runtime.zero.partition_parameters")
def _attach_gathers(module: Any) -> None:
    probe.wrap(module.GatheredParameters, "__enter__", DeepChecks.enter_gather)
    probe.wrap(module.GatheredParameters, "__exit__", DeepChecks.exit_gather)


@probe.on_import("deepspeed.runtime.zero.stage3")
def _attach_gradients(module: Any) -> None:
    optimizer = module.DeepSpeedZeroOptimizer_Stage3
    probe.wrap(optimizer, "reduce_independent_p_g_buckets_and_remove_grads", DeepChecks.check_gradient)


@probe.on_import("torch.nn.modules.module")
def _attach_modules(module: Any) -> None:
    # Not a global forward hook: torch.compile warns of those, and traces them.
    probe.replace(module.Module, "_call_impl", lambda original: observed(original, lambda *_: None, _after_call))
