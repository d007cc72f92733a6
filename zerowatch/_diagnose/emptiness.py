"""The empty weight, if any, that a failing operation had in hand."""

from __future__ import annotations

import re

from zerowatch._diagnose.failure import Failure
from zerowatch._recording.format import Facts

_NOT_WHOLE = ("NOT_AVAILABLE", "INFLIGHT")
_ABOUT_EMPTINESS = re.compile(r"\b0\b|[12]-?D\b|dimension|empty|must be a matrix|not enough values")


def could_be_about_emptiness(failure: Failure) -> bool:
    if failure.symptom in ("partitioned-weight", "load-into-partitioned", "init-on-partitioned"):
        return True
    is_in_deepspeed = any(frame.get("library", "").startswith("deepspeed") for frame in failure.frames[-1:])
    is_about_shapes = failure.note["type"] in ("RuntimeError", "IndexError", "ValueError") and _ABOUT_EMPTINESS.search(
        failure.message
    )
    return failure.symptom is None and not is_in_deepspeed and bool(is_about_shapes)


def empty_weights(failure: Failure) -> list[tuple[Facts, bool]]:
    """Each empty tensor that the failing code named, and whether the failing line itself did. Innermost first."""
    if not could_be_about_emptiness(failure):
        return []
    frames = failure.origin["frames"]
    last_module = max((place for place, frame in enumerate(frames) if frame["function"] == "_call_impl"), default=-1)
    last_own = max((place for place, frame in enumerate(frames) if "library" not in frame), default=-1)
    near = frames[max(0, last_module, min(last_own, len(frames) - 1)) :]
    found = [(t, bool(t["on_line"])) for frame in reversed(near) for t in frame.get("tensors", ()) if t["shape"] == [0]]
    return sorted(found, key=lambda pair: not pair[1])


def placeholder(failure: Failure) -> tuple[Facts, bool] | None:
    """A partitioned weight among those. One that is merely a local counts only if an empty tensor was really used."""
    weights = empty_weights(failure)
    is_any_used = any(on_line for _, on_line in weights) or failure.symptom is not None
    partitioned = (  # one that is in flight has been prefetched, and is empty until its module waits for it
        (t, on_line) for t, on_line in weights if t.get("status") in _NOT_WHOLE and t["full_shape"] != [0]
    )
    return next(partitioned, None) if is_any_used else None
