"""Each optimizer step's loss, gradient norm, learning rate and batch, and the first value that is not finite."""

from __future__ import annotations

import math
import re
import sys
import time
from collections import UserDict, deque
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

from zerowatch._format import notes
from zerowatch._format.parts import Batch, FirstBadOutput, SavedState
from zerowatch._format.series import CURVES, CurvePoint
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.labels import count_labels, read_targets
from zerowatch._record.tracking.readback import (
    Marker,
    Reading,
    is_capturing,
    is_readable,
    read_hash,
    read_number,
    read_numbers,
)
from zerowatch._record.tracking.tensors import as_ranges, without_overrides
from zerowatch._record.tracking.trends import Trends

_MOST_INPUTS = 4
_MOST_MICRO_BATCHES = 4096
_MOST_WAITING = 64
_MOST_SUMS = 64
_SETTINGS = (type(None), bool, int, float, str)
_NOT_DATA = re.compile("mask|position|num_items")


@dataclass(slots=True)
class _MicroBatch:
    input_sums: list[tuple[str, Reading[float]]] = field(default_factory=list)  # of its floating-point inputs
    labels: Reading[float] | None = None  # how many of the input of that name count
    output: FirstBadOutput | None = None
    loss: Reading[float] | None = None
    weight: float = 1  # of that loss in the step's
    tokens: Reading[float] | None = None
    site: int = 0
    batch: Batch | None = None

    def loss_value(self) -> float:
        return self.loss.value if self.loss else 0

    def bad_input(self) -> str | None:
        """With NaN or +inf. A mask may rightly hold -inf."""
        return next((name for name, total in self.input_sums if not total.value < math.inf), None)


_NO_MICRO_BATCH = _MicroBatch()


@dataclass(slots=True)
class _Step:
    engine: int
    hashes: list[Reading[int]] | None = None
    forward_site: int = 0
    micro_batches: list[_MicroBatch] = field(default_factory=list)
    awaiting_backward: _MicroBatch | None = None
    first_parameter: int | None = None
    is_supervised: bool = False
    # From the optimizer's step on:
    number: int = 0
    time: float = 0
    learning_rate: float | None = None
    loss_scale: float | None = None
    checkpoint: SavedState | None = None
    norms: Reading[list[float]] | None = None  # of the sub-groups. DeepSpeed may put -1 for one that is not finite
    grad_norm: float | None = None  # if DeepSpeed had it on the host
    is_scaled: bool = False
    is_skipped: bool = False
    gradient_sums: tuple[list[int], Reading[list[float]]] | None = None
    marker: Marker | None = None

    def norm(self) -> float | None:
        if self.is_skipped:
            return math.inf
        if self.norms is None:
            return None if self.grad_norm is None else _combine([self.grad_norm])
        return _combine(self.norms.value) / (self.loss_scale if self.is_scaled and self.loss_scale else 1)


def _tensors_in(inputs: list[tuple[int | str, Any]]) -> tuple[list[tuple[str, Any]], bool]:
    """A pass's data, one level deep; and whether that is all, so that a hash of it can stand for the batch."""
    tensors = []
    is_all_seen = True
    for key, given in inputs:
        entries: Iterable[tuple[Any, Any]] = ((key, given),)
        if issubclass(type(given), UserDict):  # as a tokenizer's batch is
            entries = vars(given)["data"].items()
        elif issubclass(type(given), dict):
            entries = dict.items(given)
        elif type(given) in (list, tuple):
            entries = ((key, item) for item in given[:_MOST_INPUTS])
        for name, value in entries:
            if type(value) in _SETTINGS or _NOT_DATA.search(str(name)):
                continue
            if is_readable(value):
                tensors.append((str(name), value))
            else:
                is_all_seen = False
    return tensors, is_all_seen


def _combine(norms: list[float]) -> float:
    return math.nan if min(norms) < 0 else math.hypot(*norms)


def _learning_rate(optimizer: Any) -> float | None:
    rates = [group.get("lr") for group in getattr(optimizer, "param_groups", ())]
    return max(rates) if rates and all(isinstance(rate, float | int) for rate in rates) else None


def _sum_gradients(optimizer: Any) -> tuple[list[int], Reading[list[float]]] | None:
    """A sum is finite only if all its terms are."""
    shares = vars(optimizer).get("_DeepSpeedZeroOptimizer_Stage3__param_id_to_grad_partition")
    if not shares:
        return None
    return list(shares), read_numbers([share.sum().float() for share in shares.values()])


class Curves:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._open: dict[int, _Step] = {}  # by engine
        self._stepping: _Step | None = None
        self._waiting: deque[_Step] = deque()  # for the device
        self._trends: dict[int, Trends] = {}
        self._spoilt: set[int] = set()  # engines whose weights are no longer finite
        self._surveyed: set[int] = set()
        self._shows_targets: set[int] = set()  # engines whose latest loss had the count of its labels
        self.bad_output: FirstBadOutput | None = None  # deep mode sets these two
        self.bad_parameter: int | None = None

    def _step_of(self, engine: int) -> _Step:
        return self._open.get(engine) or self._open.setdefault(engine, _Step(engine))

    def on_forward(self, engine: int, site: int, _: Any, inputs: events.Inputs) -> None:
        self.write_finished()
        if not sys.modules["torch"].is_grad_enabled():
            return
        step = self._step_of(engine)
        micro_batch = step.awaiting_backward  # several passes can share one backward
        if micro_batch is None or len(micro_batch.input_sums) > _MOST_SUMS:
            if not any(other.awaiting_backward for other in self._open.values()):
                self.bad_output = None
            micro_batch = step.awaiting_backward = _MicroBatch()
        tensors, is_all_seen = _tensors_in(inputs)
        data = []
        with without_overrides():
            for name, value in tensors:
                if value.is_floating_point() and value.element_size() > 1:
                    wider = sys.modules["torch"].float32 if value.dtype is sys.modules["torch"].half else None
                    micro_batch.input_sums.append((name, read_number(value.detach().sum(dtype=wider))))
                if name == "labels":
                    micro_batch.labels = None if engine in self._shows_targets else count_labels(value)
                elif value.numel() > 1:
                    data.append(value)
            if step.hashes is None:
                step.hashes = [read_hash(value) for value in data[:_MOST_INPUTS]] if is_all_seen else []
                step.forward_site = site

    def on_backward(self, engine: int, site: int, loss: Any, weight: float) -> None:
        step = self._step_of(engine)
        micro_batch = step.awaiting_backward or _MicroBatch()
        step.awaiting_backward = None
        with without_overrides():
            if not is_readable(loss) or loss.numel() != 1 or len(step.micro_batches) >= _MOST_MICRO_BATCHES:
                return
            micro_batch.loss = read_number(loss)
            targets, is_reduced = read_targets(loss)
        micro_batch.tokens = targets or micro_batch.labels
        step.is_supervised |= is_reduced or micro_batch.labels is not None
        if targets and is_reduced:
            self._shows_targets.add(engine)
        else:
            self._shows_targets.discard(engine)
        micro_batch.weight = weight
        micro_batch.site = site
        micro_batch.batch = self._context.batches.current
        micro_batch.output = self.bad_output
        step.micro_batches.append(micro_batch)

    def before_step(self, number: int, engine: Any) -> None:
        step = self._stepping = self._open.pop(number, None) or _Step(number)
        step.number = self._context.recorder.step
        step.checkpoint = self._context.loop.checkpoint
        step.learning_rate = _learning_rate(engine.optimizer)
        if engine.fp16_enabled():
            scale = getattr(engine.optimizer, "loss_scale", getattr(engine.optimizer, "cur_scale", None))
            step.loss_scale = scale if isinstance(scale, float | int) else None
        step.first_parameter = self.bad_parameter
        self.bad_parameter = None

    def on_norms(self, norms: Any, *_: Any, **__: Any) -> None:
        with without_overrides():
            if self._stepping is not None and norms and all(map(is_readable, norms)):
                self._stepping.norms = read_numbers(norms)
                self._stepping.is_scaled = True

    def _take_global_norm(self, step: _Step, optimizer: Any) -> None:
        """Below stage 3."""
        norm = getattr(optimizer, "_global_grad_norm", None)
        if is_readable(norm):
            step.norms = read_numbers([norm])
        elif isinstance(norm, float) and hasattr(optimizer, "bit16_groups"):  # others may leave it at 0
            step.grad_norm = norm

    def after_step(self, engine: Any, is_skipped: bool) -> None:
        step = self._stepping
        self._stepping = None
        if step is None or is_capturing():
            return
        step.time = time.time()
        step.is_skipped = is_skipped
        with without_overrides():
            if step.norms is None and not is_skipped and engine.zero_optimization_stage():
                self._take_global_norm(step, engine.optimizer)
            is_norm_known = is_skipped or (step.norms is not None and step.norms.is_ready)
            is_bad = is_norm_known and not math.isfinite(step.norm() or 0)
            if is_bad and step.loss_scale is None and step.engine not in self._surveyed:
                self._surveyed.add(step.engine)
                step.gradient_sums = _sum_gradients(engine.optimizer)
        if engine.device.type == "cuda":
            step.marker = Marker(engine.device)
        if len(self._waiting) < _MOST_WAITING:
            self._waiting.append(step)
        self.write_finished()

    def write_finished(self) -> None:
        while self._waiting and (self._waiting[0].marker is None or self._waiting[0].marker.is_passed()):
            self._write(self._waiting.popleft())

    def _write(self, step: _Step) -> None:
        loss: float | None = None
        tokens: int | None = 0 if step.micro_batches else None
        for micro_batch in step.micro_batches:
            if micro_batch.loss is not None:
                loss = (loss or 0) + micro_batch.loss.value * micro_batch.weight
            tokens = None if tokens is None or micro_batch.tokens is None else tokens + int(micro_batch.tokens.value)
        batch_hash = None
        for reading in step.hashes or ():
            batch_hash = ((batch_hash or 0) * 1_000_003 + reading.value) & 0xFFFFFFFF
        norm = step.norm()
        point = CurvePoint(
            step.number,
            step.engine,
            step.time,
            loss,
            norm,
            step.learning_rate,
            step.loss_scale,
            step.is_skipped,
            tokens,
            batch_hash,
        )
        self._context.recorder.append(CURVES, point)
        if step.engine in self._spoilt:
            return
        is_norm_bad = norm is not None and not math.isfinite(norm)
        is_overflow = step.is_skipped and step.loss_scale is not None  # which is how fp16 finds its scale
        if not math.isfinite(loss or 0) or (is_norm_bad and not is_overflow):
            self._note_not_finite(step, is_applied=is_norm_bad and not step.is_skipped)
        trends = self._trends.get(step.engine) or self._trends.setdefault(step.engine, Trends(self._context))
        worst = max(step.micro_batches, key=_MicroBatch.loss_value, default=_NO_MICRO_BATCH)
        trends.add(point, worst.site, step.forward_site, step.is_supervised, worst.batch)

    def _note_not_finite(self, step: _Step, is_applied: bool) -> None:
        with_bad_loss = [each for each in step.micro_batches if each.loss and not math.isfinite(each.loss.value)]
        with_bad_input = [each for each in step.micro_batches if each.bad_input()]
        micro_batch = next(iter(with_bad_loss or with_bad_input or step.micro_batches), _NO_MICRO_BATCH)
        bad_input = micro_batch.bad_input()
        where: Literal["input", "forward", "backward"] = "forward" if with_bad_loss else "backward"
        if bad_input:
            where = "input"
        note = notes.NotFinite(
            site=micro_batch.site,
            engine=step.engine,
            at_step=step.number,
            batch=micro_batch.batch if where != "backward" or len(step.micro_batches) == 1 else None,
            where=where,
            input=bad_input or next((name for name, total in micro_batch.input_sums if total.value == -math.inf), None),
            tokens=None if micro_batch.tokens is None else int(micro_batch.tokens.value),
            is_fp16=step.loss_scale is not None,
            is_skipped=step.is_skipped,
            is_applied=is_applied,
            checkpoint=step.checkpoint,
            output=micro_batch.output,
            first_parameter=step.first_parameter,
        )
        if step.gradient_sums:
            ids, sums = step.gradient_sums
            note.parameters = as_ranges(
                sorted(i for i, total in zip(ids, sums.value, strict=True) if not math.isfinite(total))
            )
        if is_applied:
            self._spoilt.add(step.engine)
        self._context.recorder.note(note, pin=(step.engine, where, is_applied, note.tokens == 0))


probe = Probe("curves", Curves)
events.forward.subscribe(probe, Curves.on_forward)
events.backward.subscribe(probe, Curves.on_backward)
events.before_step.subscribe(probe, Curves.before_step)
events.after_step.subscribe(probe, Curves.after_step)


@probe.on_import("deepspeed.runtime.zero.stage3")
def _attach(module: Any) -> None:
    # Some releases combine these into a global norm that looks sound when it is not.
    probe.watch_result(module.DeepSpeedZeroOptimizer_Stage3, "_get_norm_groups", Curves.on_norms)
