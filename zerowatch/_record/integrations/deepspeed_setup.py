"""What a rank hands to DeepSpeed. It is noted before the engine is built, because a mismatch can end the job there."""

from __future__ import annotations

import itertools
from typing import Any

from zerowatch._format import notes, tables
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.tensors import (
    describe_tensor,
    is_module,
    join,
    own_parameters,
    walk_modules,
    whole_bytes,
)


def _groups_of(optimizer: Any) -> list[list[Any]]:
    """Empty where DeepSpeed is to build the optimizer."""
    groups = vars(optimizer).get("param_groups") if hasattr(optimizer, "__dict__") else None
    return [group["params"] for group in groups] if type(groups) is list else []


def _full_shape(parameter: Any) -> list[int] | None:
    seen = describe_tensor(parameter)
    return seen.shape if seen.full_shape is None else seen.full_shape


class Builds:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._numbers = itertools.count()

    def _describe(self, model: Any) -> tuple[int, set[int]]:
        """The number of its row, and the ids of its parameters."""
        entries: dict[int, tables.ParameterEntry] = {}
        for prefix, module in walk_modules(model):
            for name, parameter in own_parameters(module):
                dtype = describe_tensor(parameter).dtype
                entry = tables.ParameterEntry(
                    join(prefix, name), _full_shape(parameter), dtype, parameter.requires_grad
                )
                entries.setdefault(id(parameter), entry)
        row = tables.Parameters(id=next(self._numbers), entries=list(entries.values()))
        self._context.recorder.define("models", row)
        return row.id, set(entries)

    def initialize(
        self, engine: Any, /, args: Any = None, model: Any = None, optimizer: Any = None, *_: Any, **options: Any
    ) -> Finish | None:
        if not is_module(model):
            return None
        recorder = self._context.recorder
        site = self._context.sites.here()
        events.building_engine.emit(model)
        number, in_model = self._describe(model)
        groups = _groups_of(optimizer)
        outside = [parameter for group in groups for parameter in group if id(parameter) not in in_model]
        build = notes.Build(
            site=site,
            parameters=number,
            class_=type(model).__name__,
            is_model_parallel=options.get("mpu") is not None or type(engine).__name__ == "PipelineEngine",
            group_sizes=[len(group) for group in groups],
            outside_model=[_full_shape(parameter) for parameter in outside[:8]],
            whole_bytes=whole_bytes(model),
            is_stage_3=getattr(options.get("config_class"), "zero_optimization_stage", None) == 3,
        )
        recorder.note(build, pin=number)

        def finish(error: BaseException | None) -> None:
            left = len(_groups_of(optimizer))
            if error is None and left < len(groups):
                recorder.note(notes.GroupsDropped(site=site, before=build.group_sizes, after=left), pin=number)

        return finish


probe = Probe("setup", Builds)


@probe.on_import("deepspeed.runtime.engine")
def _attach(module: Any) -> None:
    probe.wrap(module.DeepSpeedEngine, "__init__", Builds.initialize, wakes="deepspeed")
