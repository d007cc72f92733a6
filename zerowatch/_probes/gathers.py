"""Every `GatheredParameters`, and which parameters each of DeepSpeed's gathers carries."""

from __future__ import annotations

import operator
from collections import deque
from collections.abc import Callable
from typing import Any

from zerowatch._probes.coordinator import sample_hooks
from zerowatch._probes.probe import Finish, Probe
from zerowatch._probes.tensors import as_ranges
from zerowatch._probes.watch import Watch
from zerowatch._wrapping import hide_own_frame

probe = Probe("gathers")
_deepspeed_id = operator.attrgetter("ds_id")


def _enter(watch: Watch, context: Any) -> Finish | None:
    if not context.enabled:
        return None
    site = watch.sites.here()
    in_use = any(parameter.ds_active_sub_modules for parameter in context.params)
    facts = {
        "site": site,
        "parameters": as_ranges(parameter.ds_id for parameter in context.params),
        "modifier_rank": context.src_rank,
    }
    if in_use:
        facts["held"] = watch.models.holdings()
    watch.recorder.note("gather", facts, pin=(site, in_use))
    leave = watch.open_gathers.put(context, watch.enter_phase("gather", site=site))

    def finish(error: BaseException | None) -> None:
        watch.carrying = None
        if error is not None:
            leave(error)

    return finish


def _exit(watch: Watch, context: Any, _: Any = None, error: BaseException | None = None, *__: Any) -> Finish | None:
    leave: Finish | None = watch.open_gathers.get(context)
    if leave is not None:
        sample_hooks(watch)
        if error is not None:  # look now: in a moment the weights are partitioned again, and would seem to be at fault
            Probe.on_exception(error, "GatheredParameters")
    return leave


def _tag_carried(original: Any) -> Callable[..., Any]:
    def ensure_availability(*args: Any, **kwargs: Any) -> Any:
        watch = probe.watch
        if watch is not None:
            try:
                if watch.in_fetch:  # the coordinator passes only what it must send
                    watch.carrying = (
                        (args[1][0].ds_id,) if len(args[1]) == 1 else tuple(sorted(map(_deepspeed_id, args[1])))
                    )
                else:
                    sent = [p for p in args[1] if p.ds_status.name == "NOT_AVAILABLE"]
                    watch.carrying = tuple(sorted(map(_deepspeed_id, sent)))
                    watch.carrying_shares = deque((p.ds_id, p.ds_tensor.ds_numel) for p in sent)
            except Exception as fault:
                probe.fail(fault)
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise

    return ensure_availability


@probe.on_import("deepspeed.runtime.zero.partition_parameters")
def _attach(module: Any) -> None:
    probe.wrap(module.GatheredParameters, "__enter__", _enter)
    probe.wrap(module.GatheredParameters, "__exit__", _exit)
    probe.replace(module.Init, "_ensure_availability_of_partitioned_params", _tag_carried)
