"""DeepSpeed skips one step after another, so nothing is learnt.

It skips a step whose gradients are not finite, and under fp16 it then halves the loss scale. Up to twenty such steps
at the start are how fp16 finds its scale, and are not reported. It is a fault when the loss itself is not finite,
when the scale has fallen to 8 or stands still, or when there is no scale to lower.

**Fix.** Use bf16 for a model that was pretrained in it. Otherwise remove the source of the [bad
value](not-finite.md).
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

WHAT = "DeepSpeed skips every step, so the weights do not change"
LOWER_THE_START = "lower fp16.initial_scale_power, or train for longer"


def fix(streak: notes.Streak) -> str:
    if streak.loss_scale is None:
        return "remove the source of the NaN; ZEROWATCH=deep names its module"
    if streak.is_loss_finite:
        return "use bf16; or, with a fixed fp16.loss_scale, set it to 0 so that DeepSpeed finds one"
    return "use bf16: no loss scale can mend a forward pass that overflows. ZEROWATCH=deep names the module"


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    return EarlyWarning(note, WHAT, fix(note)) if isinstance(note, notes.Streak) and note.what == "skipped" else None


CAUSE = Cause("steps-skipped", __doc__, symptoms=("loss-scale-overflow",), law=Law.LEARNS, foresee=foresee)
