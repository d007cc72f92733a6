"""Trainer counted a step that the engine did not take.

When the batches of an epoch do not divide by `gradient_accumulation_steps`, Trainer ends the epoch with a short
window and counts a step. Before 1.8.0, accelerate does not tell DeepSpeed, which goes on waiting for a full window.
From then on the two disagree about where steps end, so gradients land in the wrong step and some steps are never
taken.

It becomes a crash when something gathers the weights between Trainer's steps, as GRPO does for vLLM. An embedding
stays active from its backward until the real optimizer step, so the gather cannot free it. That is why the failure
comes at the end of the first epoch, on the same step in every run.

**Fix.** accelerate 1.8.0 or later, or a number of batches per epoch that is a multiple of the accumulation.
`dataloader_drop_last`, a dataset that divides by the number of GPUs, and untying the embedding do not help. Clearing
`ds_active_sub_modules`, or passing the engine to the unwrap, hides the crash and keeps the lost steps.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import FreedInUse
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import notes
from zerowatch._known.releases import Release
from zerowatch._known.warnings import short_accumulation_window as known
from zerowatch._read.process import Process

STEPS_AT_EPOCH_END = Release("transformers", "4.46.0")  # before it, Trainer carried a short window over
TRL_DROPS_THE_REST = Release("trl", "0.16.0")  # its online trainers' sampler makes whole windows
_EVEN_DATASET_WONT_HELP = (
    "dataloader_drop_last or a dataset that divides by the GPU count, unless that also makes whole windows"
)
_CLEARING_WONT_HELP = "clearing ds_active_sub_modules: the crash goes, and the lost optimizer steps stay"
_MISSED = "Trainer ends a step, the engine does not"
_SETTINGS = "gradient_accumulation_steps and per_device_train_batch_size"


def will_miss(step: int) -> str:
    return f"the epoch's last accumulation window is short, so DeepSpeed will miss step {step}"


def is_short(window: notes.OpenWindow) -> bool:
    return window.micro_batches < window.accumulation


def _batches_per_epoch(process: Process) -> int | None:
    trainer = process.last(notes.Trainer)
    return trainer.batches_per_epoch if trainer else None


def _story(process: Process, window: notes.OpenWindow) -> str:
    batches = _batches_per_epoch(process)
    epoch = f"An epoch has {counted(batches, 'batch', 'batches')}, so it" if batches else "The epoch"
    return (
        f"{epoch} ended on a short accumulation window, with {window.micro_batches} of {window.accumulation} batches. "
        f"Trainer went on to step {window.step}, and DeepSpeed stayed at step {window.engine_step}."
    )


def refine(case: Case, failure: Failure, breach: FreedInUse) -> Finding | None:
    holding = breach.holding
    process = failure.process
    window = next(filter(is_short, process.pinned(notes.OpenWindow)), None)
    latest = process.last(notes.OpenWindow)
    if holding.reason != "leftover" or window is None or latest is None:
        return None
    # The drift is to blame only if no backward has run since Trainer's last step: else the gather is early anyway.
    if latest.step != failure.origin.step or (holding.hold and holding.hold.position > latest.event):
        return None
    finding = holding.finding(
        "weights were gathered in the middle of an optimizer step that Trainer had already counted",
        evidence=[
            f"{holding.introduction} It stays active from its backward until the optimizer steps.",
            _story(process, window),
        ],
        fix=known.fix(case.versions, window.accumulation, _batches_per_epoch(process)),
        wont_help=[_EVEN_DATASET_WONT_HELP, _CLEARING_WONT_HELP],
    )
    finding.ranks = case.ranks_with(notes.OpenWindow, is_short)
    finding.start = Start(window.event, _MISSED)
    return finding


def _step_was_missed(case: Case, shared: Shared[notes.OpenWindow]) -> Finding:
    process = shared.process
    window = shared.note
    trainer = process.last(notes.Trainer)
    return Finding(
        "Trainer counted a step that DeepSpeed did not take",
        severity="warning",
        ranks=shared.ranks,
        step=window.step,
        start=Start(window.event, _MISSED),
        sites=[Site.of("the training run", process.names.site(trainer.site if trainer else None))],
        evidence=[_story(process, window), "From there on, their accumulation windows do not line up."],
        fix=known.fix(case.versions, window.accumulation, _batches_per_epoch(process)),
        wont_help=[_EVEN_DATASET_WONT_HELP],
    )


def _step_will_be_missed(case: Case, shared: Shared[notes.Trainer], step: int) -> Finding:
    trainer = shared.note
    return Finding(
        will_miss(step),
        severity="warning",
        ranks=shared.ranks,
        step=step,
        sites=[Site.of("the training run", shared.process.names.site(trainer.site))],
        evidence=[
            f"An epoch has {trainer.batches_per_epoch} batches, accumulated {trainer.accumulation} at a time.",
            "Trainer will count the rest as a step, and this accelerate does not tell DeepSpeed.",
        ],
        fix=known.fix(case.versions, trainer.accumulation, trainer.batches_per_epoch),
        wont_help=[_EVEN_DATASET_WONT_HELP],
    )


def survey(case: Case) -> Iterator[Finding]:
    if missed := case.first_shared(notes.OpenWindow, is_short):
        yield _step_was_missed(case, missed)
    elif planned := case.first_shared(notes.Trainer, known.step_that_will_be_missed):
        step = known.step_that_will_be_missed(planned.note)
        if step and planned.process.stream.tail.step < step and not case.ranks_that("completed"):
            yield _step_will_be_missed(case, planned, step)


CAUSE = Cause(
    "short-accumulation-window",
    __doc__,
    symptoms=("active-sub-modules",),
    settings=dict.fromkeys(("llamafactory", "swift", "trl"), _SETTINGS),
    law=Law.WHOLE_WEIGHTS,
    refines={FreedInUse: refine},
    survey=survey,
    is_always_seen=True,
)
