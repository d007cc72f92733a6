"""A loss or a gradient was NaN or infinite."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.releases import Release, Versions
from zerowatch._known.warning import EarlyWarning, LiveJob

SKIPS_BAD_STEPS = Release("deepspeed", "0.20.3")
DROP_UNLABELLED = "drop the examples that have no label left after truncation and masking, or raise the length limit"
_GUARD = {
    "input": "clean or drop that batch's examples: look for missing values, and a division by zero in preprocessing",
    "forward": "guard what can be 0/0 or overflow for that batch: a mean over no labels, a softmax over a row that is "
    "all masked, a division or a logarithm",
    "backward": "add an epsilon where a root, norm, power or logarithm meets zero; torch.where does not stop the NaN "
    "of the branch that it drops",
}


def what(note: notes.NotFinite) -> str:
    subject = {"input": "an input", "forward": "the loss", "backward": "the gradient"}[note.where]
    return f"{subject} was not finite{', and NaN reached the weights' if note.is_applied else ''}"


def fix(note: notes.NotFinite, versions: Versions, is_applied: bool) -> str:
    steps = [DROP_UNLABELLED if note.tokens == 0 else _GUARD[note.where]]
    if note.is_fp16 and note.where == "forward" and note.tokens != 0:
        steps.insert(0, "use bf16, if the activations are too large for fp16")
    if is_applied:
        steps.append(f"then resume from {note.checkpoint.tag}" if note.checkpoint else "then start again")
        if upgrade := SKIPS_BAD_STEPS.upgrade(versions):
            steps.append(f"to have such steps skipped, {upgrade}")
    return "; ".join(steps)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.NotFinite):
        return None
    advice = fix(note, job.versions, note.is_applied)
    return EarlyWarning(note, what(note), advice, note.is_applied, is_delayed=note.where == "backward")
