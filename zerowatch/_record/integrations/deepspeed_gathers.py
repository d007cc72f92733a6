"""Every `GatheredParameters`, and which parameters each of DeepSpeed's gathers carries."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import hide_own_frame
from zerowatch._record.tracking.attached import Attached
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.tensors import as_ranges

_deepspeed_id = operator.attrgetter("ds_id")


class Gathers:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.tracer = context.tracer
        self.passes = context.passes
        self._open: Attached[Finish] = Attached()

    def enter(self, gather: Any) -> Finish | None:
        if not gather.enabled:
            return None
        context = self._context
        site = context.sites.here()
        in_use = any(parameter.ds_active_sub_modules for parameter in gather.params)
        note = notes.Gather(
            site=site,
            parameters=as_ranges(map(_deepspeed_id, gather.params)),
            modifier_rank=gather.src_rank,
            held=context.models.holdings() if in_use else [],
        )
        context.recorder.note(note, pin=(site, in_use))
        events.gather_opened.emit(gather.params, gather.src_rank)
        leave = self._open.put(gather, context.phases.enter("gather", site=site))

        def finish(error: BaseException | None) -> None:
            self.tracer.fetched = None
            if error is not None:
                leave(error)

        return finish

    def exit(self, gather: Any, _: Any = None, error: BaseException | None = None, *__: Any) -> Finish | None:
        leave = self._open.get(gather)
        if leave is None:
            return None
        self._context.engines.count_hooks()
        if error is not None:  # look now: in a moment the weights are partitioned again, and would seem to be at fault
            Probe.on_exception(error, "GatheredParameters")
        return leave


probe = Probe("gathers", Gathers)


def _tag_carried(original: Any) -> Callable[..., Any]:
    def ensure_availability(*args: Any, **kwargs: Any) -> Any:
        state = probe.state
        if state is not None:
            try:
                tracer = state.tracer
                parameters = args[1]
                if not tracer.fetching_thread:  # the coordinator passes only what it must send, and others pass all
                    parameters = [each for each in parameters if each.ds_status.name == "NOT_AVAILABLE"]
                    state.passes.shares = deque((each.ds_id, each.ds_tensor.ds_numel) for each in parameters)
                if len(parameters) == 1:
                    tracer.fetched = (parameters[0].ds_id,)
                else:
                    tracer.fetched = tuple(sorted(map(_deepspeed_id, parameters)))
            except Exception as fault:
                probe.fail(fault)
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise

    return probe.shortcut("fetch", ensure_availability, original)


@probe.on_import("deepspeed.runtime.zero.partition_parameters")
def _attach(module: Any) -> None:
    probe.wrap(module.GatheredParameters, "__enter__", Gathers.enter)
    probe.wrap(module.GatheredParameters, "__exit__", Gathers.exit)
    probe.replace(module.Init, "_ensure_availability_of_partitioned_params", _tag_carried)
