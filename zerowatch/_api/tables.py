"""The rows of the tables that do not come from events. docs/notebooks.md describes their columns."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import Any, get_args

from zerowatch._diagnose.findings.wording import line_of
from zerowatch._diagnose.model.replay.memory import MemoryPoint, memory_points
from zerowatch._diagnose.model.resources import ledger as ledgers
from zerowatch._format import layout, notes, tables
from zerowatch._format.parts import Batch, Pool, StepSummary
from zerowatch._known.differences import REFERENCES, all_gaps
from zerowatch._read.names import expand, tensors_of
from zerowatch._read.process import Process
from zerowatch._read.run import Run
from zerowatch._read.stream import Chapter

Rows = Iterator[tuple[Any, ...]]


def _latest_tables(process: Process) -> list[tables.Model]:
    return list({table.id: table for table in process.names.model_tables}.values())


MODULES = ("model", "module", "type", "parent", "depth", "elements")


def modules(process: Process) -> Rows:
    for table in _latest_tables(process):
        model = process.names.model(table.id)
        elements = dict.fromkeys((name for name, _ in table.modules), 0)
        for tensor in tensors_of(table):
            if tensor.kind == "parameter":
                elements[tensor.module] += math.prod(tensor.shape or [])
        for name, kind in table.modules:
            parent = name.rpartition(".")[0] if name else None
            depth = len(name.split(".")) if name else 0
            yield model, name, kind, parent, depth, elements[name]


PARAMETERS = ("model", "parameter", "module", "shape", "elements", "dtype", "trainable", "persistent", "ds_id")


def parameters(process: Process) -> Rows:
    for table in _latest_tables(process):
        model = process.names.model(table.id)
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
    names = process.names
    rank = process.rank
    for table in _latest_tables(process):
        model = names.model(table.id)
        for tensor, device in names.placed(table):
            yield rank, "setup", None, model, tensor.module, tensor.name, tensor.kind, device, tensor.dtype
    for note in process.notes(notes.Inputs):
        model = names.engine_model(note.engine)
        for given in note.tensors:
            yield rank, "forward", note.step, model, "", given.name, "input", given.device, given.dtype
    if error := process.last(notes.Error):
        yield from _placements_at(error, process)


def _placements_at(error: notes.Error, process: Process) -> Rows:
    when = process.rank, "failure", error.step
    model = None
    if error.model:
        model = process.names.model(error.model.model) or error.model.class_
        for survey in error.model.devices.values():
            for state in survey.tensors:
                yield *when, model, state.module, state.name, state.kind, state.device, state.dtype
    for frame in error.frames:
        for local in frame.tensors:
            if not local.state:
                yield *when, model, frame.module, local.name, "local", local.device, local.dtype


STEPS = (
    *("rank", "step", "finished", "end", "seconds", "epoch", "engine_step", "micro_batches", "events", "collectives"),
    *("host_bytes", "device_bytes", "unprefetched_seconds"),
)


def _latest_values(chapters: list[notes.Chapter]) -> StepSummary:
    """A long step has several chapters, and each knows only what was learnt during it."""
    latest = StepSummary()
    for chapter in chapters:
        if chapter.epoch is not None:
            latest.epoch = chapter.epoch
        if chapter.engine_step is not None:
            latest.engine_step = chapter.engine_step
        if chapter.micro_batches is not None:
            latest.micro_batches = chapter.micro_batches
        if chapter.backwards is not None:
            latest.backwards = chapter.backwards
    return latest


def _collectives_in(chapters: list[Chapter]) -> int:
    lanes = (counts for chapter in chapters for lane, counts in chapter.lanes.items() if lane != layout.GRADIENT_LANE)
    return sum(after - before for before, after, _ in lanes)


def steps(process: Process) -> Rows:
    previous_end = None
    previous_step = None
    for step, group in itertools.groupby(process.stream.chapters(), key=lambda chapter: chapter.step):
        chapters = list(group)
        events = sum(chapter.end - chapter.first for chapter in chapters)
        if not events:
            continue
        closed = [chapter.note for chapter in chapters if chapter.note]
        summary = _latest_values(closed)
        is_finished = chapters[-1] is not process.stream.tail
        end = chapters[-1].note.time if chapters[-1].note else None
        memory = [sample for note in closed for sample in note.memory.values()]
        yield (
            process.rank,
            step,
            is_finished,
            end,
            end - previous_end if end and previous_end and previous_step == step - 1 else None,
            summary.epoch,
            summary.engine_step,
            summary.backwards if summary.micro_batches is None else summary.micro_batches,
            events,
            _collectives_in(chapters) if is_finished else None,
            max((host for host, _ in memory), default=None),
            max((device for _, device in memory if device), default=None),
            sum(note.unprefetched_seconds for note in closed) if closed else None,
        )
        previous_end = end
        previous_step = step


MEMORY = MemoryPoint._fields


def memory(process: Process) -> Rows:
    return iter(memory_points(process))


LEDGER = ("rank", "step", "pool", "account", "bytes")


def ledger(process: Process) -> Rows:
    note = ledgers.latest_ledger(process)
    if note and note.ledger:
        for pool in ledgers.pools_of(note.ledger):
            held = ledgers.PoolLedger.of(note.ledger, pool)
            for account, size in (*held.accounts.items(), ("rest", held.rest)):
                yield process.rank, note.step, pool, account, size


PEAKS = ("rank", "pool", "part", "bytes", "exact", "step")


def peaks(process: Process) -> Rows:
    for pool in get_args(Pool):
        for part, peak in ledgers.peaks(process, pool).items():
            yield process.rank, pool, part, peak.size, peak.is_exact, peak.step


TRACES = ("rank", "event", "time", "step", "engine", "coordinator", "change", "by", "length", "line")
_HOOK_CHANGES = {notes.Register: "hooks registered", notes.HooksRemoved: "hooks removed", notes.Destroy: "destroyed"}


def traces(process: Process) -> Rows:
    changes: list[notes.Trace | notes.Register | notes.HooksRemoved | notes.Destroy] = [
        *process.notes(notes.Trace),
        *process.notes(notes.Register),
        *process.notes(notes.HooksRemoved),
        *process.notes(notes.Destroy),
    ]
    for note in sorted(changes, key=lambda note: note.number):
        place = process.rank, note.event, note.time, note.step, note.engine
        line = line_of(process.names.site(note.site)) if isinstance(note, notes.SitedNote) else None
        if isinstance(note, notes.Trace):
            yield *place, note.coordinator, note.mode, note.by, note.length, line
        else:
            yield *place, None, _HOOK_CHANGES[type(note)], None, None, line


GATHERS = ("rank", "event", "time", "step", "parameters", "modifier_rank", "line")


def gathers(process: Process) -> Rows:
    names = process.names
    for note in process.notes(notes.Gather):
        gathered = tuple(names.parameter_name(number) for number in expand(note.parameters))
        yield (
            process.rank,
            note.event,
            note.time,
            note.step,
            gathered,
            note.modifier_rank,
            line_of(names.site(note.site)),
        )


COVERAGE = ("rank", "events", "overwritten_events", "timed_from_step", "notes_from_step", "lost_steps", "damage")


def coverage(process: Process) -> Rows:
    stream = process.stream
    chapters = process.stream.chapters()
    oldest = process.oldest_note()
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
        oldest.step + 1 if oldest else chapters[0].step,
        lost,
        "; ".join(process.damage),
    )


ROWS = ("rank", "step", "micro_batch", "data", "position", "rows", "exact")


def rows(process: Process) -> Rows:
    kinds: tuple[type[notes.StepNote], ...] = (notes.NotFinite, notes.Spike, notes.Streak)
    taken: list[tuple[int, Batch | None]] = [(note.step, note.batch) for note in process.pinned(notes.Error)]
    taken += [(note.batch_step, note.batch) for kind in kinds for note in process.pinned(kind)]
    recent = process.batches()
    oldest = recent[0].step if recent else math.inf
    earlier = {(step, batch.micro_batch): batch for step, batch in taken if batch and step < oldest}
    for step, batch in [*((step, earlier[step, n]) for step, n in sorted(earlier)), *((b.step, b) for b in recent)]:
        yield process.rank, step, batch.micro_batch, batch.data, batch.position, batch.rows, batch.is_exact


FINGERPRINTS = ("reference", "step", "quantity", "model", "name", "size", "reference_size", "distance", "differs")


def fingerprints(run: Run) -> Rows:
    for reference in REFERENCES:
        for moment, gap in all_gaps(run.fingerprints, reference):
            yield (reference, *moment, *gap)
