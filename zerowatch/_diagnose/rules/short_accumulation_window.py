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

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.failure import Failure
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.holding import find_holding
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import counted, either, upgrade
from zerowatch._faults import is_short_window, short_window_step
from zerowatch._recording.format import Facts
from zerowatch._recording.process import Process

WONT_HELP = [
    "dataloader_drop_last or a dataset that divides by the GPU count, unless that also makes whole windows",
    "clearing ds_active_sub_modules: the crash goes, and the lost optimizer steps stay",
]


def _fix(case: Case, trainer: Facts, accumulation: int) -> str:
    batches, resize = trainer.get("batches_per_epoch"), ""
    if batches and batches > accumulation:
        resize = f" ({batches - batches % accumulation} instead of {batches})"
    return either(
        [
            *upgrade(case.versions, "accelerate", "1.8.0"),
            f"make the batches per epoch a multiple of {accumulation}{resize}",
        ]
    )


def _story(process: Process, window: Facts) -> str:
    batches = (process.last("trainer") or {}).get("batches_per_epoch")
    epoch = f"An epoch has {counted(batches, 'batch', 'batches')}, so it" if batches else "The epoch"
    return (
        f"{epoch} ended on a short accumulation window, {window['micro_batches']} of {window['accumulation']}. "
        f"Trainer went on to step {window['step']}, and DeepSpeed stayed at step {window['engine_step']}."
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    holding, process = find_holding(failure), failure.process
    window, latest = next(filter(is_short_window, process.pinned("open-window")), None), process.last("open-window")
    if holding is None or holding.reason != "leftover" or window is None or latest is None:
        return None
    # The drift is to blame only if no backward has run since Trainer's last step: else the gather is early anyway.
    if latest["step"] != failure.origin["step"] or (holding.hold and holding.hold.position > latest["event"]):
        return None
    return holding.finding(
        "weights were gathered in the middle of an optimizer step that Trainer had already counted",
        ranks=case.ranks_with("open-window", is_short_window),
        evidence=[
            f"{holding.introduction} It stays active from its backward until the optimizer steps.",
            _story(process, window),
        ],
        fix=_fix(case, process.last("trainer") or {}, window["accumulation"]),
        wont_help=WONT_HELP,
    )


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared("open-window", is_short_window)[:1]:
        process, window = shared.process, shared.note
        trainer = process.last("trainer") or {}
        yield Finding(
            "Trainer counted a step that DeepSpeed did not take",
            severity="warning",
            ranks=shared.ranks,
            step=window["step"],
            sites=[Site.of("the training run", process.names.site(trainer.get("site")))],
            evidence=[_story(process, window), "From there on, their accumulation windows do not line up."],
            fix=_fix(case, trainer, window["accumulation"]),
            wont_help=WONT_HELP[:1],
        )
        return
    for shared in case.shared("trainer", short_window_step)[:1]:
        trainer, step = shared.note, short_window_step(shared.note) or 0
        if shared.process.stream.tail.step < step and not case.ranks_that("completed"):
            yield Finding(
                f"the epoch's last accumulation window is short, so DeepSpeed will miss step {step}",
                severity="warning",
                ranks=shared.ranks,
                step=step,
                sites=[Site.of("the training run", shared.process.names.site(trainer["site"]))],
                evidence=[
                    f"An epoch has {trainer['batches_per_epoch']} batches, accumulated "
                    f"{trainer['accumulation']} at a time.",
                    "Trainer will count the rest as a step, and this accelerate does not tell DeepSpeed.",
                ],
                fix=_fix(case, trainer, trainer["accumulation"]),
                wont_help=WONT_HELP[:1],
            )


RULE = Rule("short-accumulation-window", __doc__, ("active-sub-modules",), explain, survey, precedence=3)
