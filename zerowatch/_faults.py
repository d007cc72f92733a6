"""The definitions of the faults that can be seen coming. Early warnings and the rules both ask these.

Each takes a note as it is recorded. Standard library only.
"""

from __future__ import annotations

from zerowatch._recording.format import Facts


def broken_traces(register: Facts) -> list[Facts]:
    """The half-recorded traces whose modules a hook registration renumbered."""
    return [trace for trace in register["open_traces"] if trace["renumbered"]]


def is_short_window(window: Facts) -> bool:
    """Trainer closed a step early, and the engine was left waiting for the rest of the window."""
    return bool(window["micro_batches"] < window["accumulation"])
