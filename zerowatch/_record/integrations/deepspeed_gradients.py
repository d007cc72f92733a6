"""Which trainable weights get a gradient that reaches ZeRO-3's optimizer, and why the others do not."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from zerowatch._format import layout, notes
from zerowatch._format.parts import UntrainedReason, UntrainedWeights
from zerowatch._known.thresholds import GRADIENT_STEPS, UNUSED_STEPS
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.hooks.wrapping import hide_own_frame
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.sites import outward
from zerowatch._record.tracking.tensors import join, own_parameters, walk_modules

_CHECKED_STEPS = (GRADIENT_STEPS, UNUSED_STEPS, 512)
_LAST_COUNTED_STEP = 1024
_MOST_NAMES = 8
_deepspeed_id = operator.attrgetter("ds_id")
_Why = tuple[UntrainedReason, int]  # with the site


@dataclass
class _Weights:
    """One engine's, by DeepSpeed's id."""

    site: int
    optimised: frozenset[int]
    awaited: set[int]  # no gradient has come for these
    keeps_old_gradients: bool
    is_offloaded: bool
    steps: int = 0
    reasons: dict[int, _Why] = field(default_factory=dict)
    served: set[int] = field(default_factory=set)
    reduced: set[int] = field(default_factory=set)  # in the step's earlier micro-batches
    is_watched: bool = False  # in a pass
    is_noted: bool = False


def _trainable(root: Any) -> list[tuple[str, Any, Any]]:
    """Each partitioned one's name, its module and itself."""
    found: dict[int, tuple[str, Any, Any]] = {}
    for prefix, module in walk_modules(root):
        for name, parameter in own_parameters(module):
            if parameter.requires_grad and "ds_id" in vars(parameter):
                found.setdefault(parameter.ds_id, (join(prefix, name), module, parameter))
    return list(found.values())


def _groups(trainable: list[tuple[str, Any, Any]], reasons: dict[int, _Why]) -> list[UntrainedWeights]:
    total = sum(parameter.ds_numel for _, _, parameter in trainable)
    groups: dict[str, UntrainedWeights] = {}
    for name, _, parameter in trainable:
        if parameter.ds_id in reasons and parameter.ds_numel:
            reason, site = reasons[parameter.ds_id]
            group = groups.setdefault(reason, UntrainedWeights(reason=reason, names=[], count=0, share=0, site=site))
            group.count += 1
            group.share += parameter.ds_numel / total
            if len(group.names) < _MOST_NAMES:
                group.names.append(name)
    return list(groups.values())


def _why_no_gradient() -> UntrainedReason:
    """Asked while the weight's module is being entered."""
    if sys.modules["torch"].is_grad_enabled():
        return "unreached"
    for frame in outward(sys._getframe(1)):
        if frame.f_code.co_name == "forward" and "checkpoint" in str(frame.f_globals.get("__name__")):
            needs = getattr(frame.f_locals.get("ctx"), "needs_input_grad", None)
            if needs is not None:
                return "unreached" if any(needs) else "checkpoint"
    return "no-grad"


class Gradients:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._engines: dict[int, _Weights] = {}
        self._optimised: set[int] = set()  # by any engine
        self._frozen: set[int] = set()  # when their engine was built
        self.latest: set[int] = set()  # reduced in their engine's latest backward
        self.tracer = context.tracer
        self._watch_ends: list[Callable[[], None] | None] = []  # one engine's forward can call another's

    def on_engine_built(self, number: int, site: int, engine: Any) -> None:
        optimizer = engine.optimizer
        if not hasattr(optimizer, "partition_grads"):
            return
        optimised = {parameter.ds_id for group in optimizer.fp16_groups for parameter in group}
        self._optimised |= optimised
        for _, module in walk_modules(engine.module):
            own = (each for _, each in own_parameters(module) if "ds_id" in vars(each))
            self._frozen.update(each.ds_id for each in own if not each.requires_grad)
        keeps_old = not hasattr(optimizer, "_fill_missing_grad_partitions")
        self._engines[number] = _Weights(
            site, frozenset(optimised), optimised, keeps_old, bool(optimizer.offload_optimizer)
        )
        self.tracer.counts_gradients = True

    def on_forward(self, number: int, site: int, engine: Any, inputs: events.Inputs) -> None:
        """Watches a pass with gradients, if a check is due."""
        self._watch_ends.append(self._watch(number, engine.module))

    def on_forward_ended(self) -> None:
        if self._watch_ends and (end := self._watch_ends.pop()):
            end()

    def _watch(self, number: int, root: Any) -> Callable[[], None] | None:
        weights = self._engines.get(number)
        if weights is None or not weights.awaited or weights.steps + 1 not in _CHECKED_STEPS:
            return None
        if not sys.modules["torch"].is_grad_enabled():
            return None
        recorder = self._context.recorder
        codes = self._context.models.codes
        watched: dict[int, list[int]] = {}  # a module's entry -> its weights
        for _, module, parameter in _trainable(root):
            if parameter.ds_id in weights.awaited and id(module) in codes:
                watched.setdefault(codes[id(module)] | layout.FORWARD, []).append(parameter.ds_id)
        emit = recorder.emit
        weights.is_watched = True

        def emit_and_look(code: int) -> None:
            emit(code)
            if code in watched:
                probe.run(Gradients._look, weights, watched[code])

        def end() -> None:
            recorder.emit = emit
            recorder.tracer.is_watched = False

        recorder.emit = emit_and_look
        recorder.tracer.is_watched = True
        return end

    def _look(self, weights: _Weights, ids: list[int]) -> None:
        reason = _why_no_gradient()
        site = next((site for known, site in weights.reasons.values() if known == reason), 0)
        weights.reasons.update(dict.fromkeys(ids, (reason, site or self._context.sites.here())))

    def _take_latest(self, weights: _Weights) -> set[int]:
        own = self.latest & weights.optimised
        self.latest -= own
        return own

    def on_backward(self, number: int, site: int, loss: Any, weight: float) -> None:
        if self.latest and (weights := self._engines.get(number)):
            weights.reduced |= self._take_latest(weights)

    def before_step(self, number: int, engine: Any) -> None:
        root = engine.module
        weights = self._engines.get(number)
        if weights is None:
            return
        weights.steps += 1
        if weights.steps.bit_count() == 1:
            self._note_unused(number, weights, root)
        if self.tracer.counts_gradients:
            self._count(number, weights, root)

    def _count(self, number: int, weights: _Weights, root: Any) -> None:
        latest = self._take_latest(weights)
        reduced = weights.reduced | latest
        weights.reduced = set()
        arrived = weights.awaited & reduced
        weights.awaited -= arrived
        weights.served |= arrived
        if weights.keeps_old_gradients:
            self._note_stale(number, weights, root, reduced, latest)
        is_due = weights.is_watched and weights.steps in _CHECKED_STEPS
        if is_due or (weights.is_noted and not arrived.isdisjoint(weights.reasons)):
            self._note_awaited(number, weights, root)
        self.tracer.counts_gradients = any(
            each.keeps_old_gradients or (each.awaited and (each.steps < _LAST_COUNTED_STEP or each.reasons))
            for each in self._engines.values()
        )

    def _note_stale(self, number: int, weights: _Weights, root: Any, reduced: set[int], latest: set[int]) -> None:
        missed = weights.served - reduced
        late = weights.served - latest if weights.is_offloaded else set()
        if not (missed or late):
            return
        names = [name for name, _, parameter in _trainable(root) if parameter.ds_id in (missed or late)]
        weights.keeps_old_gradients = False  # once is enough
        if names:
            note = notes.StaleGradient(
                site=weights.site,
                engine=number,
                window="step" if missed else "last-micro-batch",
                names=names[:_MOST_NAMES],
            )
            self._context.recorder.note(note, pin=number)

    def _note_awaited(self, number: int, weights: _Weights, root: Any) -> None:
        weights.reasons = {key: why for key, why in weights.reasons.items() if key in weights.awaited}
        reasons: dict[int, _Why] = {}
        if weights.steps >= UNUSED_STEPS:
            reasons = dict.fromkeys(weights.awaited, ("not-run", weights.site))
        groups = _groups(_trainable(root), reasons | weights.reasons)
        if groups or weights.is_noted:
            weights.is_noted = True
            note = notes.NoGradient(site=weights.site, engine=number, steps=weights.steps, groups=groups)
            self._context.recorder.note(note, pin=(number, weights.steps))

    def _note_unused(self, number: int, weights: _Weights, root: Any) -> None:
        """DeepSpeed takes each gradient that it reduces away from its weight, so one that is still there is lost."""
        trainable = _trainable(root)
        reasons: dict[int, _Why] = {}
        for _, _, parameter in trainable:
            if parameter.grad is not None and parameter.ds_id not in self._optimised:
                reasons[parameter.ds_id] = "unfrozen" if parameter.ds_id in self._frozen else "left-out", weights.site
        if groups := _groups(trainable, reasons):
            note = notes.UnusedGradient(site=weights.site, engine=number, steps=weights.steps, groups=groups)
            self._context.recorder.note(note, pin=(number, *(group.reason for group in groups)))


probe = Probe("gradients", Gradients)
events.engine_built.subscribe(probe, Gradients.on_engine_built)
events.forward.subscribe(probe, Gradients.on_forward)
events.forward_ended.subscribe(probe, Gradients.on_forward_ended)
events.backward.subscribe(probe, Gradients.on_backward)
events.before_step.subscribe(probe, Gradients.before_step)


def _count_reduced(original: Any) -> Callable[..., Any]:
    def partition_grads(*args: Any, **kwargs: Any) -> Any:
        state = probe.state
        if state is not None and state.tracer.counts_gradients:
            try:
                state.latest.update(map(_deepspeed_id, args[1]))
            except Exception as fault:
                probe.fail(fault)
        try:
            return original(*args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise

    return probe.shortcut("gradients", partition_grads, original)


@probe.on_import("deepspeed.runtime.zero.stage3")
def _attach(module: Any) -> None:
    probe.replace(module.DeepSpeedZeroOptimizer_Stage3, "partition_grads", _count_reduced)
