"""Early warnings: said at the moment when the recorded state dooms the job or spoils its result."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable
from pathlib import Path

from zerowatch import _faults
from zerowatch._capture.claims import claim
from zerowatch._console import say
from zerowatch._probes.watch import Watch
from zerowatch._recording.format import Facts


def _foresee(kind: str, note: Facts, world: int) -> tuple[str, str, str] | None:
    """The cause's code, what is wrong, and the fix."""
    if kind in _faults.SETUP_NOTES and (why := _faults.why_not_zero3(kind, note, world)):
        return (
            "zero3-not-active",
            f"ZeRO-3 was asked for, but {why}",
            "check the configuration and the launcher with zerowatch check",
        )
    if kind == "trainer" and (step := _faults.short_window_step(note)):
        return (
            "short-accumulation-window",
            f"an epoch has {note['batches_per_epoch']} batches, so its last accumulation window is short: "
            "Trainer will count "
            f"step {step}, DeepSpeed will not take it, and their windows will not line up from there on",
            f"upgrade accelerate to 1.8.0 or later, or make the batches per epoch a multiple of {note['accumulation']}",
        )
    if kind == "register":
        return (
            "renumbered-while-recording",
            "this hook registration renumbered modules in a half-recorded trace; the pass that now begins will raise "
            "`pop from an empty deque`",
            "under TRL, use DeepSpeed 0.19.2 or TRL 1.5.0; with two engines on one model, destroy() the "
            "first beforehand",
        )
    if kind == "empty-save" and _faults.is_lost_save(note):
        return (
            "saved-partitioned",
            f"{note['how']} is writing {note['empty']} of {note['tensors']} tensors empty, because they "
            "are partitioned",
            "save with trainer.save_model() or engine.save_16bit_model(), on every rank",
        )
    if kind == "copy":
        return (
            "copy-of-partitioned",
            "this deep copy holds empty weights",
            "copy inside GatheredParameters, or build the second model anew",
        )
    if kind == "late-parameters":
        return (
            "model-changed-after-init",
            f"{note['parameters'][0]} joined the model after its engine was built, so ZeRO-3 and the optimizer "
            "do not know it",
            "change the model before the engine is built",
        )
    if kind == "write" and _faults.is_lost_write(note):
        return (
            "lost-write",
            "a weight was changed under GatheredParameters, and the change is thrown away",
            "pass modifier_rank=0",
        )
    return None


class EarlyWarnings:
    def __init__(self, watch: Watch, claims: Path, began: float, alert: Callable[[str, str], None]) -> None:
        self._alert = alert
        self._watch, self._claims, self._began = watch, claims, began
        self._said: set[str] = set()
        self._renumbering: Facts | None = None
        self.has_stopped_job = False

    def on_note(self, kind: str, note: Facts) -> None:
        # A broken trace does no harm until a pass closes it, and a job that only saves from here on makes none.
        if kind == "register":
            if _faults.broken_traces(note):
                self._renumbering = note
        elif kind == "trace-unreadable" and self._renumbering:
            self._warn("register", self._renumbering)
        else:
            self._warn(kind, note)

    def _warn(self, kind: str, note: Facts) -> None:
        recorder = self._watch.recorder
        foreseen = _foresee(kind, note, recorder.header["world"])
        if foreseen is None or foreseen[0] in self._said:
            return
        code, what, fix = foreseen
        self._said.add(code)
        self._alert(code, f"{what}. Fix: {fix}")
        is_first = True
        with contextlib.suppress(OSError):
            is_first = claim(self._claims, recorder.header["run"], code, self._began).is_mine
        is_strict = self._watch.settings.strict
        if is_first:
            frames = self._watch.site(note["site"])["frames"][:1]
            line = "".join(f", at {os.path.basename(frame['file'])}:{frame['line']}" for frame in frames)
            lines = [f"warning[{code}]: {what}", f"rank {self._watch.rank}, step {note['step']}{line}", f"fix: {fix}"]
            if is_strict:
                lines.append("ZEROWATCH_STRICT is set, so the job stops here.")
            say(*lines)
        if is_strict:
            self.has_stopped_job = True
            recorder.keep("strict-stop", {"cause": code})
            raise SystemExit(1)  # not an Exception, which the job might catch and skip
