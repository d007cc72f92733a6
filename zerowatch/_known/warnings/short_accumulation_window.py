"""Trainer counted a step that the engine did not take."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.advice import either
from zerowatch._known.releases import Release, Releases, Versions
from zerowatch._known.warning import EarlyWarning, LiveJob

RELEASES = Releases(fixed_in=(Release("accelerate", "1.8.0"),))


def fix(versions: Versions, accumulation: int, batches: int | None = None) -> str:
    whole_windows = f"make the batches per epoch a multiple of {accumulation}"
    if batches and batches > accumulation:
        whole_windows += f" ({batches - batches % accumulation} instead of {batches})"
    return either(RELEASES.upgrades(versions), whole_windows)


def missed_step(batches: int, accumulation: int, steps: range, steps_at_epoch_end: bool) -> int | None:
    """The first of these steps that Trainer will count and DeepSpeed will not take."""
    if batches % accumulation == 0 or (batches > accumulation and not steps_at_epoch_end):
        return None
    steps_per_epoch = batches // accumulation + 1
    step = ((steps.start - 1) // steps_per_epoch + 1) * steps_per_epoch
    return step if step in steps else None


def step_that_will_be_missed(trainer: notes.Trainer) -> int | None:
    if not (trainer.batches_per_epoch and trainer.has_engine) or trainer.accelerate_sets_boundary is not False:
        return None
    to_come = range(trainer.step + 1, trainer.max_steps + 1)
    return missed_step(trainer.batches_per_epoch, trainer.accumulation, to_come, trainer.steps_at_epoch_end)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.Trainer) or (step := step_that_will_be_missed(note)) is None:
        return None
    what = (
        f"an epoch has {note.batches_per_epoch} batches, so its last accumulation window is short: Trainer will count "
        f"step {step}, DeepSpeed will not take it, and their windows will not line up from there on"
    )
    return EarlyWarning(note, what, fix(job.versions, note.accumulation, note.batches_per_epoch))
