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

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.releases import Release, Releases, Versions, either

RELEASES = Releases(fixed_in=(Release("accelerate", "1.8.0"),))
STEPS_AT_EPOCH_END = Release("transformers", "4.46.0")  # before it, Trainer carried a short window over
TRL_DROPS_THE_REST = Release("trl", "0.16.0")  # its online trainers' sampler makes whole windows
EVEN_DATASET_WONT_HELP = (
    "dataloader_drop_last or a dataset that divides by the GPU count, unless that also makes whole windows"
)
CLEARING_WONT_HELP = "clearing ds_active_sub_modules: the crash goes, and the lost optimizer steps stay"
_SETTINGS = "gradient_accumulation_steps and per_device_train_batch_size"
WHOLE_WINDOWS = "make the batches per epoch a multiple of gradient_accumulation_steps"


def fix(versions: Versions, accumulation: int, batches: int | None = None) -> str:
    whole_windows = f"make the batches per epoch a multiple of {accumulation}"
    if batches and batches > accumulation:
        whole_windows += f" ({batches - batches % accumulation} instead of {batches})"
    return either(RELEASES.upgrades(versions), whole_windows)


def will_miss(step: int) -> str:
    return f"the epoch's last accumulation window is short, so DeepSpeed will miss step {step}"


def is_short(window: notes.OpenWindow) -> bool:
    return window.micro_batches < window.accumulation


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


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.Trainer) or (step := step_that_will_be_missed(note)) is None:
        return None
    what = (
        f"an epoch has {note.batches_per_epoch} batches, so its last accumulation window is short: Trainer will count "
        f"step {step}, DeepSpeed will not take it, and their windows will not line up from there on"
    )
    return EarlyWarning(note, what, fix(job.versions, note.accumulation, note.batches_per_epoch))


CAUSE = Cause(
    "short-accumulation-window",
    __doc__,
    symptoms=("active-sub-modules",),
    releases=RELEASES,
    settings=dict.fromkeys(("llamafactory", "swift", "trl"), _SETTINGS),
    foresee=foresee,
)
