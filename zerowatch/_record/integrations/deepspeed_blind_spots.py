"""What ZeRO-3's hooks cannot follow: a weight that is read outside its module, and tensors inside a plain object."""

from __future__ import annotations

import sys
from typing import Any

from zerowatch._format import notes
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.traced import observed_unless_none
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.sites import outward
from zerowatch._record.tracking.tensors import is_tensor, without_overrides

_MOST_SEEN = 4096


def _is_parameter(tensor: Any) -> bool:
    return issubclass(type(tensor), sys.modules["torch"].nn.Parameter)


def _holds_a_graph(value: Any) -> bool:
    try:
        attributes = object.__getattribute__(value, "__dict__")
    except AttributeError as error:
        raise_if_interruption(error)
        return False
    with without_overrides():
        return any(is_tensor(each) and each.requires_grad and not _is_parameter(each) for each in attributes.values())


class BlindSpots:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._seen: set[tuple[int, int]] = set()

    def external_parameter(self, module: Any, parameter: Any) -> None:
        context = self._context
        index = context.models.index_of(module)
        number = vars(parameter).get("ds_id")
        if number is not None:
            note = notes.ExternalParameter(site=context.sites.here(), module=index, parameter=number)
            context.recorder.note(note, pin=(index, number))

    def not_a_tensor(self, value: Any) -> None:
        """DeepSpeed has met this among a module's inputs or outputs, and does not look inside."""
        if not _holds_a_graph(value):
            return
        recorder = self._context.recorder
        latest = recorder.history.codes(max(0, recorder.events - 1), recorder.events)
        key = id(type(value)), sum(latest)  # the latest event tells one module from another
        if key in self._seen or len(self._seen) >= _MOST_SEEN:
            return
        self._seen.add(key)
        hooks = (frame for frame in outward(sys._getframe(1)) if frame.f_code.co_name == "_pre_backward_module_hook")
        if (hook := next(hooks, None)) is not None:
            index = self._context.models.index_of(hook.f_locals.get("module"))
            note = notes.OpaqueOutput(module=index, class_=type(value).__name__)
            self._context.recorder.note(note, pin=(index, note.class_))


probe = Probe("blind-spots", BlindSpots)


def _on_other_value(value: Any) -> None:
    probe.run(BlindSpots.not_a_tensor, value)


@probe.on_import("deepspeed.runtime.zero.parameter_offload")
def _attach(module: Any) -> None:
    probe.wrap(module, "register_external_parameter", BlindSpots.external_parameter)
    utils = sys.modules["deepspeed.runtime.zero.utils"]
    probe.replace(utils, "is_builtin_type", lambda original: observed_unless_none(original, _on_other_value))
