"""Every label is masked, so the batches teach nothing.

A label of -100 does not count toward the loss. With none left the loss is 0 or NaN, which Trainer logs as 0. The
usual reasons are a length limit that cuts off each answer, and a response template or assistant mask that never
matches the tokens. Five such steps in a row on a rank are reported.

**Fix.** Decode the labels of one batch. Raise the length limit, or correct the template.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._doubts import open_doubts
from zerowatch._diagnose.causes._streaks import first_streak, streak_finding
from zerowatch._diagnose.findings.batches import add_batch
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import labels_masked as known
from zerowatch._read.process import Process


def _by_length(process: Process) -> tuple[str, str] | None:
    """Where no input reached the trainer's limit, nothing was cut off."""
    limit = process.settings.trainer.get("max_length") or process.settings.trainer.get("max_seq_length")
    shapes = [
        tensor.shape for note in process.pinned(notes.Inputs) for tensor in note.tensors if tensor.name == "input_ids"
    ]
    shapes += [note.shape for note in process.notes(notes.LargestBatch)]
    longest = max((shape[-1] for shape in shapes if shape), default=None)
    if not limit or longest is None or longest >= limit:
        return None
    return (
        f"No input was longer than {longest} tokens, so max_length={limit} has cut nothing off.",
        "make the collator keep the answer's labels: correct its masking, or the response template or assistant mask "
        "that matches nothing",
    )


def survey(case: Case) -> Iterator[Finding]:
    first = case.run.first
    may_be_cut_off = open_doubts(case, "cut-off") or first.rank != 0 or first.damage  # only rank 0 has the logs
    if first.settings.trainer.get("mask_truncated_completions") and may_be_cut_off:
        return  # then the collator is not to blame
    if shared := first_streak(case, "masked"):
        evidence = []
        if not shared.note.is_loss_finite:
            logged = ", which Trainer does not log" if shared.process.last(notes.Trainer) else ""
            evidence.append(f"With no label to count, the loss is NaN{logged}.")
        reason, fix = _by_length(shared.process) or (None, known.FIX)
        finding = streak_finding(shared, known.WHAT, fix, *evidence, *filter(None, [reason]))
        streak = shared.note
        add_batch(finding, shared.process.rank, streak.batch_step, streak.batch, "One such batch")
        yield finding


CAUSE = Cause("labels-masked", __doc__, law=Law.LEARNS, survey=survey, evidence="own")
