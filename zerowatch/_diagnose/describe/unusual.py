"""What set the failing step apart from the ones before it."""

from __future__ import annotations

import math

from zerowatch._diagnose.findings.finding import Detail
from zerowatch._diagnose.findings.wording import at, counted, some
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import layout, notes
from zerowatch._read.files import indexes, kinds
from zerowatch._read.stream import Chapter

_MOST_CHAPTERS = 400


def _inputs(failure: Failure) -> list[str]:
    lines = []
    for given in failure.note.inputs:
        if not (given.smallest and given.largest):
            continue
        name = f"Input {given.name}" if given.name.isdecimal() else f"`{given.name}`"
        before = counted(given.earlier_passes, "pass", "passes")
        if math.prod(given.shape) > math.prod(given.largest):
            lines.append(f"{name} had shape {given.shape}, and at most {given.largest} in the {before} before.")
        elif math.prod(given.shape) < math.prod(given.smallest):
            lines.append(f"{name} had shape {given.shape}, and at least {given.smallest} in the {before} before.")
    changes = failure.process.notes(notes.Inputs)
    if len(changes) > 1 and changes[-1].step == failure.origin.step and changes[-1].engine == changes[-2].engine:
        now, before = (", ".join(f"{t.name} ({t.dtype})" for t in note.tensors) for note in (changes[-1], changes[-2]))
        if now != before:
            lines.append(f"The model's inputs changed in this step, from {before or 'none'} to {now or 'none'}.")
    return lines[:2]


def _indexes_in(failure: Failure, chapters: list[Chapter], kind: int) -> set[int]:
    found: set[int] = set()
    for chapter in {chapter.outline or -chapter.number - 1: chapter for chapter in chapters}.values():
        codes = failure.process.stream.codes(chapter)[: max(0, failure.origin.event - chapter.first)]
        found.update(indexes(codes[kinds(codes) == kind]).tolist())
    return found


def _firsts(failure: Failure) -> list[str]:
    names = failure.names
    step = failure.origin.step
    chapters = failure.process.stream.chapters()[-_MOST_CHAPTERS:]
    earlier = [chapter for chapter in chapters if chapter.step < step]
    current = [chapter for chapter in chapters if chapter.step == step]
    if not (ran_before := _indexes_in(failure, earlier, layout.FORWARD)):
        return []
    before = f"in the {counted(step - earlier[0].step, 'step')} before"
    lines = []
    known = {names.module(index) for index in ran_before}
    new = [names.module(index) for index in sorted(_indexes_in(failure, current, layout.FORWARD))]
    if unseen := [module for module in new if module not in known]:
        lines.append(f"This step ran {some(unseen)}, which did not run {before}.")
    ran = {names.module(index) for index in _indexes_in(failure, current, layout.FORWARD)}
    if failure.moment.phase("backward", "step") and (lacking := sorted(module.name for module in known - ran)):
        lines.append(f"This step lacked {some(lacking)}, which ran {before}.")
    known_phases = {names.phase(number).name for number in _indexes_in(failure, earlier, layout.PHASE)}
    if phases := [name for name in failure.moment.extra_phases if name not in known_phases]:
        lines.append(f"There was no `{phases[0]}` phase {before}.")
    return lines


def _recent_changes(failure: Failure) -> list[str]:
    process = failure.process
    step = failure.origin.step
    lines = []
    if changed := process.last(notes.TrainableChanged):
        for verb, weights in (("unfrozen", changed.unfrozen), ("frozen", changed.frozen)):
            if weights:
                lines.append(f"Since the engine was built, these were {verb}: {some(weights)}.")
    if late := process.last(notes.LateModules):
        lines.append(
            f"{late.modules[0]} joined the model after its engine was built{at(failure.names.site(late.site))}."
        )
    checkpoint = process.last(notes.Checkpoint)
    if checkpoint and checkpoint.tag and not checkpoint.failed and not failure.moment.phase("load", "save"):
        later_steps = [chapter for chapter in process.recent(notes.Chapter) if chapter.number > checkpoint.number]
        if len(later_steps) <= 1 and (checkpoint.action == "load" or checkpoint.step == step):
            verb = "loaded" if checkpoint.action == "load" else "saved"
            lines.append(f"The checkpoint {checkpoint.tag} had just been {verb}.")
    return lines


def describe_unusual(failure: Failure) -> list[str]:
    if failure.process.damage:
        return []
    lines = [*_inputs(failure), *_firsts(failure), *_recent_changes(failure)]
    if not lines and failure.origin.step > 1 and any(given.earlier_passes for given in failure.note.inputs):
        return [Detail("Up to the error, this step had the same modules, phases and input sizes as earlier ones.")]
    return lines
