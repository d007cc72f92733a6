"""DeepSpeed skips one step after another, so nothing is learnt."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

WHAT = "DeepSpeed skips every step, so the weights do not change"


def fix(streak: notes.Streak) -> str:
    if streak.loss_scale is None:
        return "remove the source of the NaN; ZEROWATCH=deep names its module"
    if streak.is_loss_finite:
        return "use bf16; or, with a fixed fp16.loss_scale, set it to 0 so that DeepSpeed finds one"
    return "use bf16: no loss scale can mend a forward pass that overflows. ZEROWATCH=deep names the module"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, fix(note)) if isinstance(note, notes.Streak) and note.what == "skipped" else None
