"""A load left weights as they were initialised."""

from __future__ import annotations

from zerowatch._format import notes
from zerowatch._known.advice import either
from zerowatch._known.releases import Release, Releases, Versions
from zerowatch._known.warning import EarlyWarning, LiveJob

_LEAST_SHARE = 0.1
LOSES_KEYS_UNDER_INIT = Releases(
    since=(Release("transformers", "5.0.0"),), fixed_in=(Release("transformers", "5.6.0"),)
)


def is_fault(note: notes.WeightsLoaded) -> bool:
    return note.how == "load_state_dict" or note.share >= _LEAST_SHARE or "lm_head.weight" in note.missing


def what(note: notes.WeightsLoaded) -> str:
    kept = "stay as they were" if note.how == "load_state_dict" else "stay random"
    return f"{note.how} left {note.share:.0%} of {note.class_}'s weights unloaded, so they {kept}"


def fix(note: notes.WeightsLoaded, versions: Versions) -> str:
    if note.prefix_to_strip:
        return f"strip {note.prefix_to_strip!r} from the keys, or save the model without its wrapper"
    if note.prefix_to_add:
        return f"put {note.prefix_to_add!r} before the keys, or load them into that part of the model"
    if 2 * note.mismatched > note.count:
        return "remove ignore_mismatched_sizes, and run zerowatch check on that folder: its weights may be empty"
    is_suspect = note.how == "from_pretrained" and LOSES_KEYS_UNDER_INIT.include(versions)
    upgrades = LOSES_KEYS_UNDER_INIT.upgrades(versions) if is_suspect else []
    return either("load it with the class and configuration that saved it", upgrades)


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.WeightsLoaded) and is_fault(note):
        return EarlyWarning(note, what(note), fix(note, job.versions), stops_strict_job=False)
    return None
