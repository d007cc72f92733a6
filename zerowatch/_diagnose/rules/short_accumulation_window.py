"""Finds the cause `short-accumulation-window` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.holding import find_holding
from zerowatch._format import notes
from zerowatch._known.causes import short_accumulation_window as known
from zerowatch._read.process import Process


def _batches_per_epoch(process: Process) -> int | None:
    trainer = process.last(notes.Trainer)
    return trainer.batches_per_epoch if trainer else None


def _story(process: Process, window: notes.OpenWindow) -> str:
    batches = _batches_per_epoch(process)
    epoch = f"An epoch has {counted(batches, 'batch', 'batches')}, so it" if batches else "The epoch"
    return (
        f"{epoch} ended on a short accumulation window, {window.micro_batches} of {window.accumulation}. "
        f"Trainer went on to step {window.step}, and DeepSpeed stayed at step {window.engine_step}."
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    holding, process = find_holding(failure), failure.process
    window = next(filter(known.is_short, process.pinned(notes.OpenWindow)), None)
    latest = process.last(notes.OpenWindow)
    if holding is None or holding.reason != "leftover" or window is None or latest is None:
        return None
    # The drift is to blame only if no backward has run since Trainer's last step: else the gather is early anyway.
    if latest.step != failure.origin.step or (holding.hold and holding.hold.position > latest.event):
        return None
    return holding.finding(
        "weights were gathered in the middle of an optimizer step that Trainer had already counted",
        ranks=case.ranks_with(notes.OpenWindow, known.is_short),
        evidence=[
            f"{holding.introduction} It stays active from its backward until the optimizer steps.",
            _story(process, window),
        ],
        fix=known.fix(case.versions, window.accumulation, _batches_per_epoch(process)),
        wont_help=[known.EVEN_DATASET_WONT_HELP, known.CLEARING_WONT_HELP],
    )


def _step_was_missed(case: Case, shared: Shared[notes.OpenWindow]) -> Finding:
    process, window = shared.process, shared.note
    trainer = process.last(notes.Trainer)
    return Finding(
        "Trainer counted a step that DeepSpeed did not take",
        severity="warning",
        ranks=shared.ranks,
        step=window.step,
        sites=[Site.of("the training run", process.names.site(trainer.site if trainer else None))],
        evidence=[_story(process, window), "From there on, their accumulation windows do not line up."],
        fix=known.fix(case.versions, window.accumulation, _batches_per_epoch(process)),
        wont_help=[known.EVEN_DATASET_WONT_HELP],
    )


def _step_will_be_missed(case: Case, shared: Shared[notes.Trainer], step: int) -> Finding:
    trainer = shared.note
    return Finding(
        known.will_miss(step),
        severity="warning",
        ranks=shared.ranks,
        step=step,
        sites=[Site.of("the training run", shared.process.names.site(trainer.site))],
        evidence=[
            f"An epoch has {trainer.batches_per_epoch} batches, accumulated {trainer.accumulation} at a time.",
            "Trainer will count the rest as a step, and this accelerate does not tell DeepSpeed.",
        ],
        fix=known.fix(case.versions, trainer.accumulation, trainer.batches_per_epoch),
        wont_help=[known.EVEN_DATASET_WONT_HELP],
    )


def survey(case: Case) -> Iterator[Finding]:
    if missed := case.first_shared(notes.OpenWindow, known.is_short):
        yield _step_was_missed(case, missed)
    elif planned := case.first_shared(notes.Trainer, known.step_that_will_be_missed):
        step = known.step_that_will_be_missed(planned.note)
        if step and planned.process.stream.tail.step < step and not case.ranks_that("completed"):
            yield _step_will_be_missed(case, planned, step)


RULE = Rule(known.CAUSE, explain=explain, survey=survey, precedence=3)
