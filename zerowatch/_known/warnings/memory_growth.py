"""Memory grows from step to step."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

WHERE = {
    "passes": "inside the model's passes",
    "data": "while batches are loaded",
    "other": "in the script's own code, between the engine's calls",
    "generation": "during generation",
    "evaluation": "during evaluation",
    "saving": "while checkpoints are saved",
}
_FIX = {
    "passes": "look for a module or hook that keeps its outputs, or a cache with an entry for each new shape",
    "data": "look for a cache in the dataset or the collator, or examples that are kept after use",
}
_KEEP_NUMBERS = "keep numbers and not tensors: use .item(), and clear any list of outputs, losses or samples"


def fix(part: str | None) -> str:
    return _FIX.get(part or "", _KEEP_NUMBERS)


def last_step(note: notes.Growth) -> int:
    return note.step + note.room // note.per_step


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if not isinstance(note, notes.Growth):
        return None
    where = f" {WHERE[note.part]}" if note.part in WHERE else ""
    what = (
        f"{note.pool} memory grows by {note.per_step / (1 << 20):.3g} MiB a step{where}, and will run out near step "
        f"{last_step(note)}"
    )
    return EarlyWarning(note, what, fix(note.part), stops_strict_job=False)
