"""What an engine really does in its first updates, so that it can be set against what the job asked for."""

from __future__ import annotations

import sys
from dataclasses import dataclass, field, replace
from typing import Any

from zerowatch._format import notes
from zerowatch._format.parts import Hyperparameters, ResumePoint
from zerowatch._known.thresholds import FIRST_UPDATES
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.attached import Attached
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.readback import Marker, Reading, is_readable, read_hash
from zerowatch._record.tracking.tensors import join, walk_modules, without_overrides

_MOST_GROUPS = 8
_MOST_BUFFERS = 512
_SUM = 2  # as a loss function's reduction
# Of load_checkpoint, after the folder. With any other value, the job does not mean to go on where it stopped.
_LOAD_OPTIONS = ("tag", "load_module_strict", "load_optimizer_states", "load_lr_scheduler_states", "load_module_only")
_FULL_RESUME = {"load_optimizer_states": True, "load_lr_scheduler_states": True, "load_module_only": False}


@dataclass
class _Beginning:
    resumed: ResumePoint | None = None
    backward_sites: set[int] = field(default_factory=set)
    backwards: int = 0
    loss_divisor: float | None = None
    note: notes.Updates | None = None


def _number(value: Any) -> float | None:
    return float(value) if isinstance(value, int | float) else None


def _groups(engine: Any) -> list[Hyperparameters]:
    groups = []
    for group in getattr(engine.optimizer, "param_groups", ())[:_MOST_GROUPS]:
        betas = group.get("betas")
        first, second = betas[:2] if isinstance(betas, list | tuple) and len(betas) > 1 else (None, None)
        values = (group.get("lr"), group.get("weight_decay"), first, second, group.get("eps"))
        groups.append(Hyperparameters(*map(_number, values)))
    return groups


def _rate(groups: list[Hyperparameters]) -> float | None:
    return max((group.learning_rate for group in groups if group.learning_rate is not None), default=None)


def _precision(engine: Any) -> notes.Precision:
    if engine.bfloat16_enabled():
        return "bfloat16"
    if engine.fp16_enabled():
        return "float16"
    return "autocast" if getattr(engine, "torch_autocast_enabled", bool)() else "float32"


def _constant_divisor(loss: Any) -> float | None:
    """None for the mean of several losses, which is a sum that is divided too."""
    node = None if loss._is_view() else loss.grad_fn
    if node is None or type(node).__name__ != "DivBackward0":
        return None
    saved = node._raw_saved_other
    divided = node.next_functions[0][0]
    is_mean = type(divided).__name__.startswith(("Add", "Sum")) or getattr(divided, "_saved_reduction", None) == _SUM
    if is_mean or getattr(saved, "unpack_hook", True) is not None:  # unpacking it could recompute a whole pass
        return None
    divisor = saved.data
    if is_readable(divisor):
        return float(divisor) if divisor.is_cpu and divisor.dim() == 0 else None
    return _number(divisor)


class Updates:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._beginnings: dict[int, _Beginning] = {}  # by engine, until its first updates are over
        self._schedulers: Attached[None] = Attached()
        self._unhashed: set[int] = set()
        self._hashing: list[tuple[notes.Buffers, dict[str, Reading[int]], Marker | None]] = []
        self._has_clip_call = False

    def on_engine_built(self, number: int, site: int, engine: Any) -> None:
        state = self._context.engines.by_engine.get(engine)
        if state and state.trains:
            self._beginnings[number] = _Beginning()
            self._unhashed.add(number)

    def on_scheduler(self, scheduler: Any, /, *_: Any, **__: Any) -> None:
        self._schedulers.put(scheduler, None)

    def on_load(self, result: Any, engine: Any, /, *args: Any, **kwargs: Any) -> None:
        state = self._context.engines.by_engine.get(engine)
        if state is None or not state.trains or result[0] is None:
            return
        self._unhashed.discard(state.number)  # each rank has got back its own running statistics
        options = _FULL_RESUME | dict(zip(_LOAD_OPTIONS, args[1:], strict=False)) | kwargs
        beginning = self._beginnings[state.number] = _Beginning()
        if all(options[name] == value for name, value in _FULL_RESUME.items()):
            beginning.resumed = ResumePoint(engine.global_steps, _rate(_groups(engine)), self._context.sites.here())

    def on_clip_call(self, _: Any, /, parameters: Any = None, max_norm: Any = None, *__: Any, **___: Any) -> None:
        context = self._context
        if not (self._has_clip_call or context.loop.has_trainer) and (asked := _number(max_norm)) is not None:
            self._has_clip_call = True
            context.recorder.note(notes.ClipCall(site=context.sites.here(), max_norm=asked), pin=asked)

    def on_forward(self, number: int, site: int, engine: Any, _: events.Inputs) -> None:
        """DeepSpeed gives every rank the first one's weights, and leaves the buffers as each rank made them."""
        if number not in self._unhashed:
            return
        self._unhashed.remove(number)
        readings: dict[str, Reading[int]] = {}
        with without_overrides():
            for prefix, module in walk_modules(engine.module):
                for name, buffer in vars(module)["_buffers"].items():
                    if len(readings) < _MOST_BUFFERS and is_readable(buffer) and buffer.is_floating_point():
                        readings[join(prefix, name)] = read_hash(buffer)
        is_ready = all(reading.is_ready for reading in readings.values())
        note = notes.Buffers(site=site, engine=number, hashes={}, is_model_parallel=False)
        self._hashing.append((note, readings, None if is_ready else Marker(engine.device)))

    def _note_buffers(self) -> None:
        while self._hashing and ((marker := self._hashing[0][2]) is None or marker.is_passed()):
            note, readings, _ = self._hashing.pop(0)
            note.hashes = {name: reading.value for name, reading in readings.items()}
            note.is_model_parallel = self._context.loop.is_model_parallel
            self._context.recorder.note(note, pin=note.engine)

    def on_backward(self, number: int, site: int, loss: Any, weight: float) -> None:
        beginning = self._beginnings.get(number)
        if beginning is None:
            return
        if not beginning.backward_sites and weight != 1:
            with without_overrides():
                beginning.loss_divisor = _constant_divisor(loss) if is_readable(loss) else None
        beginning.backward_sites.add(site)
        beginning.backwards += 1

    def _schedule_steps(self, engine: Any) -> int | None:
        """A sequence of schedulers has a count in each, of which the one that began first has the highest."""
        schedulers = [engine.lr_scheduler]
        if engine.lr_scheduler is None:
            ours = (id(engine.optimizer), id(engine.basic_optimizer))
            schedulers = [each for each, _ in self._schedulers.items() if id(vars(each).get("optimizer")) in ours]
        states = [getattr(scheduler, "__dict__", {}) for scheduler in schedulers]
        counts = [state.get("last_epoch", state.get("last_batch_iteration")) for state in states]
        return max((count for count in counts if type(count) is int), default=None)

    def before_step(self, number: int, engine: Any) -> None:
        if self._hashing:
            self._note_buffers()
        beginning = self._beginnings.get(number)
        if beginning is None:
            return
        groups = _groups(engine)
        before = beginning.note or notes.Updates(
            site=self._context.sites.here(),
            engine=number,
            accumulation=engine.gradient_accumulation_steps(),
            backwards=[],
            backward_site=0,
            loss_divisor=beginning.loss_divisor,
            clipping=float(engine.gradient_clipping()),
            precision=_precision(engine),
            groups=groups,
            rates=[],
            schedule_steps=[],
            is_engines_schedule=engine.lr_scheduler is not None,
            has_trainer=self._context.loop.has_trainer,
            resumed=beginning.resumed,
        )
        note = beginning.note = replace(
            before,
            backwards=[*before.backwards, beginning.backwards],
            backward_site=min(beginning.backward_sites) if len(beginning.backward_sites) == 1 else 0,
            rates=[*before.rates, _rate(groups)],
            schedule_steps=[*before.schedule_steps, self._schedule_steps(engine)],
        )
        beginning.backwards = 0
        if len(note.backwards) == FIRST_UPDATES:
            del self._beginnings[number]
        self._context.recorder.note(note, pin=(number, bool(note.resumed), len(note.backwards)))


probe = Probe("updates", Updates)
events.engine_built.subscribe(probe, Updates.on_engine_built)
events.forward.subscribe(probe, Updates.on_forward)
events.backward.subscribe(probe, Updates.on_backward)
events.before_step.subscribe(probe, Updates.before_step)


@probe.on_import("deepspeed.runtime.engine")
def _attach(module: Any) -> None:
    probe.watch_result(module.DeepSpeedEngine, "load_checkpoint", Updates.on_load)
    schedulers = sys.modules["torch.optim.lr_scheduler"]
    probe.wrap(schedulers.LRScheduler, "__init__", Updates.on_scheduler)


@probe.on_import("accelerate.accelerator")
def _attach_accelerate(module: Any) -> None:
    probe.wrap(module.Accelerator, "clip_grad_norm_", Updates.on_clip_call)
