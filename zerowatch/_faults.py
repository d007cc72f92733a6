"""The definitions of the faults that can be seen coming. Early warnings and the rules both ask these.

Each takes a note as it is recorded. Standard library only.
"""

from __future__ import annotations

import re

from zerowatch._recording.format import Facts

SETUP_NOTES = ("engine", "train-call", "trainer", "accelerator")


def broken_traces(register: Facts) -> list[Facts]:
    """The half-recorded traces whose modules a hook registration renumbered."""
    return [trace for trace in register["open_traces"] if trace["renumbered"]]


def is_short_window(window: Facts) -> bool:
    """Trainer closed a step early, and the engine was left waiting for the rest of the window."""
    return bool(window["micro_batches"] < window["accumulation"])


def short_window_step(trainer: Facts) -> int | None:
    """The step that Trainer will count and DeepSpeed will not take, if training gets that far."""
    batches, accumulation = trainer["batches_per_epoch"], trainer["accumulation"]
    if (
        not (batches and batches % accumulation and trainer["has_engine"])
        or trainer["accelerate_sets_boundary"] is not False
    ):
        return None
    if batches > accumulation and not trainer["steps_at_epoch_end"]:
        return None
    steps_per_epoch = batches // accumulation + 1
    step: int = (trainer["step"] // steps_per_epoch + 1) * steps_per_epoch
    return step if step <= trainer["max_steps"] else None


def is_lost_write(write: Facts) -> bool:
    return write["modifier_rank"] is None


def is_lost_save(save: Facts) -> bool:
    """Not so if the main process writes the same file with the real weights, which usually come last."""
    return not save.get("beside_main")


def stray_stage_3(config: Facts, path: str = "") -> str | None:
    """Where a configuration says "stage 3" under a key that DeepSpeed does not read."""
    for key, value in config.items():
        here = f"{path}.{key}" if path else str(key)
        if isinstance(value, dict):
            if found := stray_stage_3(value, here):
                return found
        elif (
            value in (3, "3")
            and here != "zero_optimization.stage"
            and re.search(r"stag|^zero$|zero.?opt", str(key).lower())
        ):
            is_about_zero = not path or re.search("zero|deepspeed|optimi[sz]ation", here.lower())
            if is_about_zero and "pipe" not in here:
                return here
    return None


def why_not_zero3(kind: str, note: Facts, launched: int) -> str | None:
    """Why a job that was meant to run ZeRO-3 on `launched` ranks does not. Takes one of the SETUP_NOTES."""
    if kind == "engine" and note["stage"] != 3 and (key := stray_stage_3(note["config"])):
        return f"DeepSpeed does not read the key {key}, and runs stage {note['stage']}"
    is_meant = note["stage"] == 3 if kind == "engine" else note["configured_stage"] == 3
    if is_meant and launched > 1 and note["world"] == 1:
        return f"{launched} processes were launched, and each believes that it is alone"
    if (
        is_meant
        and kind == "trainer"
        and note["wrapper"]
        and not note["wrapper"].startswith("DeepSpeed")
        and not note["has_engine"]
    ):
        return f"the trainer built no DeepSpeed engine, and runs {'DDP' if note['world'] > 1 else 'the plain model'}"
    if is_meant and kind == "accelerator" and note["runs"] != "DEEPSPEED":
        return f"accelerate will build no DeepSpeed engine: its distributed type is {note['runs']}"
    return None
