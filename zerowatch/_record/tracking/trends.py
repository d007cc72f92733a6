"""Notes the streaks, spikes and rises in an engine's curves as they come, since thinning may drop their rows."""

from __future__ import annotations

import math
import statistics
from collections import deque

from zerowatch._format import layout, notes
from zerowatch._format.parts import Batch
from zerowatch._format.series import CurvePoint
from zerowatch._known import thresholds
from zerowatch._record.tracking.context import Context

_LOWEST_SOUND_SCALE = 8
_STEPS_AT_ONE_SCALE = 12
_WINDOW = 50
_MOST_SPIKES = 32
_LOSS_FACTOR = 3
_NORM_FACTOR = 10
_CONVERGED_LOSS = 0.25  # below it, one example that is confidently wrong makes a spike


def _is_nan(value: float | None) -> bool:
    return value is not None and not math.isfinite(value)


class Trends:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._first_step: int | None = None
        self._streak: notes.StreakKind | None = None
        self._streak_points: deque[CurvePoint] = deque(maxlen=_STEPS_AT_ONE_SCALE)
        self._streak_start = self._streak_length = 0
        self._noted: set[notes.StreakKind] = set()
        self._hashes: list[int] = []
        self._losses: deque[float] = deque(maxlen=_WINDOW)
        self._norms: deque[float] = deque(maxlen=_WINDOW)
        self._highest_loss = self._highest_norm = 0.0
        self._spikes = 0
        self._batch: Batch | None = None
        self._start: tuple[float, float] | None = None  # the highest loss and norm of the first steps
        self._risen: list[CurvePoint] | None = []  # None once that has been noted

    def add(
        self, point: CurvePoint, site: int, forward_site: int, is_supervised: bool = True, batch: Batch | None = None
    ) -> None:
        """`batch` is the step's with the highest loss."""
        self._batch = batch
        if self._first_step is None:
            self._first_step = point.step
        self._follow_streak(point, site, is_supervised)
        if len(self._hashes) < thresholds.BATCHES_COMPARED and point.batch_hash is not None:
            self._add_hash(point, point.batch_hash, forward_site)
        if point.loss is not None and point.grad_norm is not None and math.isfinite(point.loss + point.grad_norm):
            if is_supervised and self._risen is not None:
                self._look_for_rise(point, self._risen, point.loss, point.grad_norm, site)
            self._look_for_spike(point, point.loss, point.grad_norm, site)

    def _kind_of(self, point: CurvePoint) -> notes.StreakKind | None:
        # A rank that holds a part of each sequence may hold only prompts.
        if point.tokens == 0 and not self._context.loop.is_model_parallel:
            return "masked"
        if point.skipped:
            return "skipped"
        if point.grad_norm == 0:
            return "zero-loss" if point.loss == 0 else "zero-norm"
        return "zero-rate" if point.learning_rate == 0 else None

    def _is_scale_hopeless(self) -> bool:
        """fp16 begins by skipping steps until its scale is low enough."""
        points = list(self._streak_points)
        scale = points[-1].loss_scale
        if (
            scale is None
            or scale <= _LOWEST_SOUND_SCALE
            or all(_is_nan(p.loss) for p in points[-thresholds.STREAK_STEPS :])
        ):
            return True
        return len(points) == _STEPS_AT_ONE_SCALE and points[0].loss_scale == scale

    def _follow_streak(self, point: CurvePoint, site: int, is_supervised: bool) -> None:
        kind = self._kind_of(point)
        if kind != self._streak:
            self._streak = kind
            self._streak_start = point.step
            self._streak_length = 0
            self._streak_points.clear()
        if kind is None or kind in self._noted:
            return
        self._streak_length += 1
        self._streak_points.append(point)
        if self._streak_length < thresholds.STREAK_STEPS or (kind == "skipped" and not self._is_scale_hopeless()):
            return
        has_generated = self._context.phases.has_begun("generate", "reward")
        # A loop that weighs its own loss may be RL too, with generation that zerowatch does not see.
        may_be_unrewarded = kind in ("zero-loss", "zero-norm") and (has_generated or not is_supervised)
        may_be_unrewarded &= self._streak_length < thresholds.UNREWARDED_STEPS
        if may_be_unrewarded and (has_generated or self._streak_length > thresholds.STREAK_STEPS):
            return
        if not may_be_unrewarded:
            self._noted.add(kind)
        note = notes.Streak(
            site=site,
            engine=point.engine,
            at_step=self._streak_start,
            batch=self._batch,
            what=kind,
            length=self._streak_length,
            is_from_start=self._streak_start == self._first_step,
            has_generated=has_generated,
            is_loss_finite=not _is_nan(point.loss),
            loss_scale=point.loss_scale,
            may_be_unrewarded=may_be_unrewarded,
        )
        self._context.recorder.note(note, pin=(point.engine, kind, may_be_unrewarded))

    def _add_hash(self, point: CurvePoint, batch_hash: int, site: int) -> None:
        self._hashes.append(batch_hash)
        if len(self._hashes) == thresholds.BATCHES_COMPARED:
            note = notes.Batches(
                site=site,
                engine=point.engine,
                steps=thresholds.BATCHES_COMPARED,
                digest=layout.stable_key(self._hashes),
                distinct=len(set(self._hashes)),
                is_model_parallel=self._context.loop.is_model_parallel,
            )
            self._context.recorder.note(note, pin=point.engine)

    def _look_for_rise(self, point: CurvePoint, risen: list[CurvePoint], loss: float, norm: float, site: int) -> None:
        """One batch can be harder than the first. Two in a row, with ten times the gradient, are the weights' fault."""
        first_loss, first_norm = self._start = self._start or (loss, norm)
        if loss <= max(2 * first_loss, first_loss + 2) or first_loss < _CONVERGED_LOSS:
            risen.clear()
            if len(self._losses) < thresholds.SPIKE_STEPS:
                self._start = max(first_loss, loss), max(first_norm, norm)
            return
        risen.append(point)
        del risen[_WINDOW:]
        highest_norm = max(each.grad_norm or 0 for each in risen)
        if len(risen) >= 2 and highest_norm > _NORM_FACTOR * first_norm > 0:
            self._risen = None
            note = notes.Rise(
                site=site,
                engine=point.engine,
                at_step=risen[0].step,
                first_loss=first_loss,
                loss=max(each.loss or 0 for each in risen),
                first_norm=first_norm,
                grad_norm=highest_norm,
                learning_rate=risen[0].learning_rate,
            )
            self._context.recorder.note(note, pin=point.engine)

    def _look_for_spike(self, point: CurvePoint, loss: float, norm: float, site: int) -> None:
        losses = self._losses
        norms = self._norms
        may_be_one = len(losses) >= thresholds.SPIKE_STEPS and (
            loss > _LOSS_FACTOR * losses[-1] or norm > _NORM_FACTOR * norms[-1]
        )
        if may_be_one and min(losses) > 0 and statistics.median(losses) > thresholds.LOWEST_STEADY_LOSS:
            self._note_spike(point, loss, norm, site)
        losses.append(loss)
        norms.append(norm)
        self._highest_loss, self._highest_norm = max(self._highest_loss, loss), max(self._highest_norm, norm)

    def _note_spike(self, point: CurvePoint, loss: float, norm: float, site: int) -> None:
        recent_loss = max(self._losses)
        recent_norm = max(self._norms)
        is_in_loss = loss > max(_LOSS_FACTOR * recent_loss, recent_loss + 1)
        is_in_norm = norm > max(_NORM_FACTOR * recent_norm, 1) and recent_norm > 0
        if not (is_in_loss or is_in_norm):
            return
        usual_loss = statistics.median(self._losses)
        is_record_loss = is_in_loss and loss > 2 * self._highest_loss
        is_record_norm = is_in_norm and norm > _NORM_FACTOR * self._highest_norm
        note = notes.Spike(
            site=site,
            engine=point.engine,
            at_step=point.step,
            batch=self._batch,
            loss=loss,
            usual_loss=usual_loss,
            grad_norm=norm,
            usual_norm=statistics.median(self._norms),
            is_in_loss=is_in_loss,
            is_in_norm=is_in_norm,
            is_severe=is_record_norm
            or (usual_loss > _CONVERGED_LOSS and ((is_in_loss and is_in_norm) or is_record_loss)),
            batch_hash=point.batch_hash,
        )
        self._spikes += 1
        self._context.recorder.note(note, pin=(point.engine, min(self._spikes, _MOST_SPIKES), note.is_severe))
