"""An `Accelerator` that is built for DeepSpeed, and what it decides to run."""

from __future__ import annotations

import inspect
import os
import sys
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks.probe import stateless_probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish

probe = stateless_probe("accelerate")


def configured_stage(plugin: Any, config: dict[str, Any] | None = None) -> int | None:
    """By a trainer's DeepSpeed configuration, else by the plugin, else by the launcher."""
    stage = (config or {}).get("zero_optimization", {}).get("stage", getattr(plugin, "zero_stage", None))
    if stage is None:
        stage = os.environ.get("ACCELERATE_DEEPSPEED_ZERO_STAGE")
    return int(stage) if str(stage).isdecimal() else None


def sets_window_boundary() -> bool | None:
    """Newer releases tell the engine where an accumulation window ends. With older ones it counts for itself."""
    wrapper = getattr(sys.modules.get("accelerate.utils.deepspeed"), "DeepSpeedEngineWrapper", None)
    if wrapper is None:
        return None
    return "sync_gradients" in inspect.signature(wrapper.backward).parameters


def _build(context: Context, accelerator: Any, /, *_: Any, **options: Any) -> Finish:
    site = context.sites.here()
    stage = configured_stage(options.get("deepspeed_plugin"))

    def finish(error: BaseException | None) -> None:
        if error is None and stage is not None:
            world = accelerator.num_processes
            runs = accelerator.distributed_type.name
            note = notes.Accelerator(site=site, configured_stage=stage, world=world, runs=runs)
            if type(asked := options.get("gradient_accumulation_steps")) is int:
                note.accumulation = asked
            context.recorder.note(note, pin=site)

    return finish


@probe.on_import("accelerate.accelerator")
def _attach(module: Any) -> None:
    probe.wrap(module.Accelerator, "__init__", _build)
