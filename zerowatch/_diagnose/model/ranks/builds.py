"""Compares what the ranks built before they trained: their parameters, and their process groups."""

from __future__ import annotations

import itertools
from collections import defaultdict
from dataclasses import dataclass

from zerowatch._diagnose.model.ranks.alignment import Alignment
from zerowatch._format import notes, tables
from zerowatch._read.names import expand
from zerowatch._read.process import Process
from zerowatch._read.run import Run


@dataclass
class Built:
    """Ranks that built the same parameters."""

    ranks: list[int]
    process: Process
    note: notes.Build
    entries: list[tables.ParameterEntry]


@dataclass
class ParameterDifference:
    usual: Built
    odd: Built
    ranks: list[int]  # at fault: all but the largest group, or all on a tie


def _builds_by_line(run: Run) -> list[list[Built]]:
    """One list for each engine, of the distinct ways in which it was built."""
    by_engine: dict[object, dict[int, Built]] = defaultdict(dict)
    for process in run.processes:
        repeats: dict[object, itertools.count[int]] = defaultdict(itertools.count)
        for note in process.pinned(notes.Build):
            row = process.table(tables.Parameters).get(note.parameters)
            if row is None or note.is_model_parallel:
                continue
            lines = tuple((frame.function, frame.line) for frame in process.names.site(note.site).frames)
            ways = by_engine[lines, next(repeats[lines])]
            # Ranks share the object of a row that they wrote alike, so most need no comparison.
            same = ways.get(id(row)) or next((way for way in ways.values() if way.entries == row.entries), None)
            if same is None:
                same = ways[id(row)] = Built([], process, note, row.entries)
            same.ranks.append(process.rank)
    return [sorted(ways.values(), key=lambda way: -len(way.ranks)) for ways in by_engine.values()]


def _were_cast_alike(ways: list[Built]) -> bool:
    """DeepSpeed casts the weights to the engine's dtype, so another one does no harm if the engine got built."""
    without_dtypes = [[entry._replace(dtype="") for entry in way.entries] for way in ways]
    are_built = all(any(note.number > way.note.number for note in way.process.pinned(notes.Engine)) for way in ways)
    return are_built and all(entries == without_dtypes[0] for entries in without_dtypes)


def find_parameter_difference(run: Run) -> ParameterDifference | None:
    """Outside ZeRO-3, expert parallelism rightly gives ranks different weights."""
    stages = {note.stage for note in run.first.pinned(notes.Engine)}
    if stages and 3 not in stages:
        return None
    for ways in _builds_by_line(run):
        if len(ways) > 1 and not _were_cast_alike(ways):
            is_tie = len(ways[0].ranks) == len(ways[1].ranks)
            at_fault = ways if is_tie else ways[1:]
            return ParameterDifference(ways[0], ways[1], sorted(rank for way in at_fault for rank in way.ranks))
    return None


@dataclass
class GroupDifference:
    process: Process  # it made a call that `other` did not
    call: notes.NewGroup
    other: Process
    is_waiting_in_it: bool  # a rank is in a call to new_group that cannot return


def _is_same_call(ours: Process, mine: notes.NewGroup, theirs: Process, other: notes.NewGroup) -> bool:
    lines = [[frame.line for frame in p.names.site(call.site).frames] for p, call in ((ours, mine), (theirs, other))]
    return mine.ranks == other.ranks and lines[0] == lines[1]


def _extra_call(ours: Process, theirs: Process) -> tuple[Process, notes.NewGroup, Process] | None:
    """The first call in which two ranks differ, as (the rank that made it, the call, the rank that did not)."""
    mine = ours.pinned(notes.NewGroup)
    others = theirs.pinned(notes.NewGroup)
    for place, (call, other) in enumerate(itertools.zip_longest(mine, others)):
        if call is not None and other is not None and _is_same_call(ours, call, theirs, other):
            continue
        is_theirs_extra = call is None or any(_is_same_call(ours, call, theirs, later) for later in others[place + 1 :])
        return (theirs, other, ours) if is_theirs_extra else (ours, call, theirs)
    return None


def _unmatched_member(run: Run, process: Process, call: notes.NewGroup, gone_on: set[int]) -> Process | None:
    """A member that gave this group's number to another group, or went on without it. A slow one is neither."""
    for rank in expand(call.ranks or []):
        member = run.ranks.get(rank)
        if member is None or member is process or member.damage or not member.has_probe("groups"):
            continue
        calls = member.pinned(notes.NewGroup)
        if call.index < len(calls) and calls[call.index].ranks not in (None, call.ranks):
            return member
        if call.index >= len(calls) and rank in gone_on:
            return member
    return None


def _is_in_new_group(process: Process) -> bool:
    call = process.last(notes.NewGroup)
    made = process.last(notes.GroupMade)
    return call is not None and (made is None or made.index < call.index)


def _waits_in_own_group(process: Process, alignment: Alignment) -> list[list[int]] | None:
    """The members of the group in which it waits, unless that is torch's or DeepSpeed's own."""
    entry = alignment.pending.get(process.rank)
    groups = (group for group in process.rows(tables.Group) if entry and group.lane == entry.lane and not group.owner)
    return next((group.ranks for group in groups), None)


def find_group_difference(
    run: Run, alignment: Alignment, stuck: list[int], completed: list[int]
) -> GroupDifference | None:
    """Only one that keeps a rank in `stuck` waiting: a group that is never used does no harm."""
    if any(process.header.joined_late for process in run.processes):
        return None
    gone_on = {*alignment.pending, *completed}
    # The launcher may have stopped the rank that shows the difference before its own wait timed out.
    forming = [process.rank for process in run.processes if stuck and _is_in_new_group(process)]
    for process in (run.ranks[rank] for rank in dict.fromkeys([*stuck[:16], *forming[:16]])):
        calls = process.pinned(notes.NewGroup)
        is_waiting_in_it = _is_in_new_group(process)
        members = _waits_in_own_group(process, alignment)
        suspects = calls[-1:] if is_waiting_in_it else [call for call in calls if members and call.ranks == members]
        for call in suspects:
            member = _unmatched_member(run, process, call, gone_on)
            if member and not process.damage and (extra := _extra_call(process, member)):
                return GroupDifference(*extra, is_waiting_in_it)
    return None
