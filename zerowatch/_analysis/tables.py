"""The rows of the tables that do not come from events. docs/notebooks.md describes their columns."""

from __future__ import annotations

import itertools
import json
import math
from collections.abc import Iterator
from typing import Any

from zerowatch._analysis.events import line_of
from zerowatch._recording import format as fmt
from zerowatch._recording.files import read_lines
from zerowatch._recording.names import expand, tensors_of
from zerowatch._recording.process import Process

Rows = Iterator[tuple[Any, ...]]


def _latest_tables(process: Process) -> list[fmt.Facts]:
    return list({table["id"]: table for table in process.names.model_tables}.values())


MODULES = ("model", "module", "type", "parent", "depth", "elements")


def modules(process: Process) -> Rows:
    for table in _latest_tables(process):
        model, elements = process.names.model(table["id"]), dict.fromkeys((name for name, _ in table["modules"]), 0)
        for tensor in tensors_of(table):
            elements[tensor.module] += math.prod(tensor.shape or []) * (tensor.kind == "parameter")
        for name, kind in table["modules"]:
            yield (
                model,
                name,
                kind,
                name.rpartition(".")[0] if name else None,
                name.count(".") + bool(name),
                elements[name],
            )


PARAMETERS = ("model", "parameter", "module", "shape", "elements", "dtype", "trainable", "persistent", "ds_id")


def parameters(process: Process) -> Rows:
    for table in _latest_tables(process):
        model = process.names.model(table["id"])
        for tensor in tensors_of(table):
            if tensor.kind == "parameter":
                shape = tuple(tensor.shape or ())
                yield (
                    model,
                    tensor.name,
                    tensor.module,
                    shape,
                    math.prod(shape),
                    tensor.dtype,
                    tensor.trainable,
                    tensor.persistent,
                    tensor.number,
                )


PLACEMENTS = ("rank", "when", "step", "model", "module", "name", "kind", "device", "dtype")


def placements(process: Process) -> Rows:
    names, rank = process.names, process.rank
    for table in _latest_tables(process):
        model = names.model(table["id"])
        for tensor, device in names.placed(table):
            yield rank, "setup", None, model, tensor.module, tensor.name, tensor.kind, device, tensor.dtype
    for note in process.notes("inputs"):
        model = names.model(names.engine(note["engine"]).get("model"))
        for given in note["tensors"]:
            yield rank, "forward", note["step"], model, "", given["name"], "input", given["device"], given["dtype"]
    for note in process.recent("exception")[-1:]:
        scene = note["model"] or {"model": None, "class": None, "devices": {}}
        model = names.model(scene["model"]) or scene["class"]
        state = [(t["module"], t["kind"], t) for entry in scene["devices"].values() for t in entry["tensors"]]
        in_frames = [
            (frame.get("module"), "local", t)
            for frame in note["frames"]
            for t in frame.get("tensors", ())
            if not t["state"]
        ]
        for module, kind, seen in (*state, *in_frames):
            yield rank, "failure", note["step"], model, module, seen["name"], kind, seen["device"], seen["dtype"]


STEPS = (
    *("rank", "step", "finished", "end", "seconds", "epoch", "engine_step", "micro_batches", "events", "collectives"),
    *("host_bytes", "device_bytes", "unprefetched_seconds"),
)


def steps(process: Process) -> Rows:
    previous_end, previous_step = None, None
    for step, group in itertools.groupby(process.stream.chapters(), key=lambda chapter: chapter.step):
        chapters = list(group)
        events = sum(chapter.end - chapter.first for chapter in chapters)
        if not events:
            continue
        facts = {key: value for chapter in chapters for key, value in chapter.facts.items()}
        is_finished = chapters[-1] is not process.stream.tail
        end = chapters[-1].facts.get("time")
        lanes = (counts for chapter in chapters for lane, counts in chapter.lanes.items() if lane != fmt.GRADIENT_LANE)
        memory = [sample for chapter in chapters for sample in chapter.facts.get("memory", {}).values()]
        yield (
            process.rank,
            step,
            is_finished,
            end,
            end - previous_end if end and previous_end and previous_step == step - 1 else None,
            facts.get("epoch"),
            facts.get("engine_step"),
            facts.get("micro_batches", facts.get("backwards")),
            events,
            sum(after - before for before, after, _ in lanes) if is_finished else None,
            max((host for host, _ in memory), default=None),
            max((device for _, device in memory if device), default=None),
            sum(chapter.facts.get("unprefetched_seconds", 0) for chapter in chapters) if facts else None,
        )
        previous_end, previous_step = end, step


MEMORY = ("rank", "time", "step", "phase", "host_bytes", "device_bytes")


def memory(process: Process) -> Rows:
    samples = [(note["time"], note["step"], None, note["resident"], None) for note in process.notes("memory")]
    for note in process.notes("chapter"):
        samples += [(note["time"], note["step"], phase, *sizes) for phase, sizes in note.get("memory", {}).items()]
    return ((process.rank, *sample) for sample in sorted(samples, key=lambda sample: sample[0]))


TRACES = ("rank", "event", "time", "step", "engine", "coordinator", "change", "by", "length", "line")


def traces(process: Process) -> Rows:
    changes = {"trace": None, "register": "hooks registered", "hooks-removed": "hooks removed", "destroy": "destroyed"}
    notes = sorted(
        ((note, change) for kind, change in changes.items() for note in process.notes(kind)),
        key=lambda pair: pair[0]["number"],
    )
    for note, change in notes:
        place = process.rank, note["event"], note["time"], note["step"], note["engine"], note.get("coordinator")
        yield (
            *place,
            change or note["mode"],
            note.get("by"),
            note.get("length"),
            line_of(process.names.site(note.get("site"))),
        )


GATHERS = ("rank", "event", "time", "step", "parameters", "modifier_rank", "line")


def gathers(process: Process) -> Rows:
    names = process.names
    for note in process.notes("gather"):
        gathered = tuple(names.parameter_name(number) for number in expand(note["parameters"]))
        yield (
            process.rank,
            note["event"],
            note["time"],
            note["step"],
            gathered,
            note["modifier_rank"],
            line_of(names.site(note["site"])),
        )


def oldest_note(process: Process) -> fmt.Facts | None:
    """The oldest that the ring of notes still holds. None if it has overwritten none."""
    by_kind = read_lines(process.folder, fmt.NOTES_FILE).by_kind
    number, text = min((row for rows in by_kind.values() for row in rows), default=(1, b""))
    return {**json.loads(text), "number": number} if number > 1 else None


COVERAGE = ("rank", "events", "overwritten_events", "timed_from_step", "notes_from_step", "lost_steps", "damage")


def coverage(process: Process) -> Rows:
    stream, chapters = process.stream, process.stream.chapters()
    oldest = oldest_note(process)
    lost = sum(
        max(0, later.step - earlier.step - 1)
        for earlier, later in itertools.pairwise(chapters)
        if later.number > earlier.number + 1
    )
    timed = next(chapter for chapter in chapters if chapter.first >= stream.ring_first or chapter is stream.tail)
    yield (
        process.rank,
        stream.end,
        stream.ring_first,
        timed.step,
        oldest.get("step", stream.tail.step) + 1 if oldest else chapters[0].step,
        lost,
        "; ".join(process.damage),
    )
