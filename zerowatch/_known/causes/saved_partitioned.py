"""Empty weights were written to a file.

Under ZeRO-3, `model.state_dict()` returns placeholders. `torch.save`, safetensors, `save_pretrained` and PEFT all
write them without complaint, and the job ends well. The loss shows when the file, a few kilobytes long, is loaded.
DeepSpeed's own checkpoints are not affected: they hold the shards.

**Fix.** On every rank, call `trainer.save_model()` or `engine.save_16bit_model()`, with
`stage3_gather_16bit_weights_on_model_save` on. Weights from a finished run can be recovered only from a DeepSpeed
checkpoint, with its `zero_to_fp32.py`.

In transformers 4, `save_pretrained(is_main_process=False)` still writes its empty `model.safetensors`. The main
process usually writes over it, so that is reported as `info`. Call it on the main process alone.
"""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.cause import Cause, EarlyWarning, LiveJob
from zerowatch._known.laws import Law

RECOVER_AND_GATHER = (
    "recover the weights from DeepSpeed's own checkpoint with zero_to_fp32.py; from now on save with "
    "trainer.save_model() or engine.save_16bit_model(), on every rank"
)
SAVE_ON_MAIN_ALONE = "check that file's size; get the state dict on every rank, and save on the main one alone"


def save_with(saver: str) -> str:
    return (
        f"call {saver} on every rank, with stage3_gather_16bit_weights_on_model_save on; or save inside "
        "GatheredParameters. What is already lost can come back only from a DeepSpeed checkpoint "
        "(zero_to_fp32.py)"
    )


def foresee(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.EmptySave) or note.has_raised:
        return None
    if note.beside_main:  # the main process's real weights usually come last
        return None
    verb = "is about to write" if note.is_forestalled else "has written"
    what = f"{note.how} {verb} {note.empty} of {note.tensors} tensors empty, because they are partitioned"
    return EarlyWarning(note, what, "save with trainer.save_model() or engine.save_16bit_model(), on every rank")


CAUSE = Cause("saved-partitioned", __doc__, symptoms=("empty-checkpoint",), law=Law.WHOLE_WEIGHTS, foresee=foresee)
