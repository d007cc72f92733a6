"""Direct answers to the questions that come up in every post-mortem."""

from __future__ import annotations

import difflib

from zerowatch._api.tables import Rows
from zerowatch._diagnose.findings.wording import at, line_of
from zerowatch._diagnose.model.replay.moment import Moment, moment_at
from zerowatch._errors import UnreadableInput
from zerowatch._format import layout, notes
from zerowatch._known.symptoms.active_sub_modules import RELEASES_LEFTOVERS
from zerowatch._read.names import expand, tensors_of
from zerowatch._read.process import Process

_WHY = {
    "forward": "its forward is running",
    "recompute": "activation checkpointing is recomputing it, or stopped in it",
    "backward": "its backward began, and the gradient of its input has not come",
    "interrupted": "an exception ended its forward, so it was never released",
    "leftover": "its input needs no gradient, so it stays active until the optimizer steps",
}
ACTIVE = ("model", "module", "parameters", "reason", "since_step", "since_event", "why")


def _own_weights(process: Process) -> dict[tuple[int | None, str], tuple[str, ...]]:
    """By model and module."""
    own: dict[tuple[int | None, str], tuple[str, ...]] = {}
    for table in process.names.model_tables:
        for tensor in tensors_of(table):
            known = own.get((tensor.model, tensor.module), ())
            if tensor.kind == "parameter" and tensor.name not in known:
                own[tensor.model, tensor.module] = (*known, tensor.name)
    return own


def _open_gather(moment: Moment, event: int) -> Rows:
    phase = moment.phase("gather")
    names = moment.process.names
    if phase is None:
        return
    for gather in reversed(moment.process.notes(notes.Gather)):
        if gather.site == phase.site and gather.event <= event:
            weights = tuple(map(names.parameter_name, expand(gather.parameters)))
            why = f"GatheredParameters{at(names.site(phase.site))} is open"
            yield None, None, weights, "gather", gather.step, gather.event, why
            return


def active(process: Process, event: int) -> Rows:
    names = process.names
    moment = moment_at(process, event, steps_back=1)
    own = _own_weights(process)
    # TRL clears every mark when it removes the hooks.
    removed = max((note.event for note in process.notes(notes.HooksRemoved) if note.event <= event), default=-1)
    keeps_leftovers = RELEASES_LEFTOVERS.is_newer_than(process.versions)
    for index, hold in sorted(moment.holds.items(), key=lambda item: item[1].position):
        module = names.module(index)
        weights = own.get((module.model, module.name), ())
        is_leftover = hold.reason in ("backward", "recompute") and not moment.phase("backward")
        if hold.position < removed or (is_leftover and not (weights and keeps_leftovers)):
            continue
        why = _WHY["leftover" if is_leftover else hold.reason]
        yield names.model(module.model), module.name, weights, hold.reason, hold.step, hold.position, why
    yield from _open_gather(moment, event)


WHO = ("model", "module", "type", "from_step", "until_step", "registered_at")


def who_was(process: Process, number: int, step: int | None) -> Rows:
    """`until_step` is None while the module still has that id."""
    names = process.names
    registrations = process.notes(notes.Register)
    for place, note in enumerate(registrations):
        ids = expand(note.ids)
        if number < 0 or number not in ids:
            continue
        module = names.module(note.first + ids.index(number))
        later = (other for other in registrations[place + 1 :] if names.module(other.first).model == module.model)
        until = next((other.step for other in later), None)
        if step is None or (note.step <= step and (until is None or step <= until)):
            yield (
                names.model(module.model),
                module.name,
                module.kind,
                note.step,
                until,
                line_of(names.site(note.site)),
            )


def module_trace(process: Process, step: int) -> list[str]:
    """Such as "forward blocks.0", in order. Rebuilt from history where the ring has moved on."""
    chapters = [chapter for chapter in process.stream.chapters() if chapter.step == step]
    codes = [code for chapter in chapters for code in process.stream.codes(chapter).tolist()]
    if not chapters or not all(codes):
        first = process.stream.chapters()[0].step
        last = process.stream.tail.step
        raise UnreadableInput(
            f"the recording of rank {process.rank} has no whole step {step}; its steps are {first} to {last}"
        )
    names = process.names
    is_one_model = len({table.id for table in process.names.model_tables}) == 1
    entries = (
        (layout.ENTRIES[code & layout.KIND_MASK], names.module(code >> layout.INDEX_SHIFT))
        for code in codes
        if code & layout.KIND_MASK in layout.ENTRIES
    )
    return [
        f"{direction} {module}" + ("" if is_one_model else f" of {names.model(module.model)}")
        for direction, module in entries
    ]


DIFFERENCES = ("position", "after", "only_here", "only_there")


def differences(ours: list[str], theirs: list[str]) -> Rows:
    shared = next(
        (place for place, pair in enumerate(zip(ours, theirs, strict=False)) if pair[0] != pair[1]),
        min(len(ours), len(theirs)),
    )
    # difflib is quadratic on a long generation's repeats, so it gets a window from the first difference on.
    window = slice(shared, shared + 5000)
    matcher = difflib.SequenceMatcher(None, ours[window], theirs[window], autojunk=False)
    for change, start, end, other_start, other_end in matcher.get_opcodes():
        if change != "equal":
            place = shared + start
            yield (
                place,
                ours[place - 1] if place else None,
                tuple(ours[window][start:end]),
                tuple(theirs[window][other_start:other_end]),
            )
