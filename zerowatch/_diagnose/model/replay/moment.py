"""Replays a process's events, to say what it was doing at any position in its stream."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

from zerowatch._format import layout, tables
from zerowatch._format.layout import PhaseName
from zerowatch._read.process import Process
from zerowatch._read.stream import Chapter

_LONGEST_REPLAY = 300_000
_ROUTINE = ("train", "forward", "backward", "step")


@dataclass(frozen=True)
class Hold:
    """Why a module's weights are in use."""

    reason: str  # forward, recompute, backward, or interrupted: a forward that never ended
    position: int
    step: int
    was_abandoned: bool = False  # the backward pass that took it ended in an exception


@dataclass
class Moment:
    process: Process
    position: int = 0  # of the next event
    step: int = 0
    phases: list[tuple[tables.Phase, int]] = field(default_factory=list)  # each with the position at which it began
    stack: list[int] = field(default_factory=list)  # the modules whose forward runs, outermost first
    holds: dict[int, Hold] = field(default_factory=dict)
    direction: str | None = None  # of the latest module event
    last_module: int | None = None
    pass_position: int = -1  # where the latest forward pass began
    pass_site: int = 0
    pass_grad: bool | None = None

    def frozen(self) -> Moment:
        twin = copy.copy(self)
        twin.phases, twin.stack, twin.holds = self.phases[:], self.stack[:], dict(self.holds)
        return twin

    def phase(self, *names: PhaseName) -> tables.Phase | None:
        """The outermost open phase with one of these names."""
        return next((phase for phase, _ in self.phases if phase.name in names), None)

    @property
    def phase_names(self) -> list[str]:
        return list(dict.fromkeys(phase.name for phase, _ in self.phases))

    @property
    def extra_phases(self) -> list[str]:
        """The open phases that are no part of an ordinary training step."""
        return [name for name in self.phase_names if name not in _ROUTINE]

    @property
    def label(self) -> str | None:
        names = self.phase_names
        if self.stack and "forward" not in names:
            names.append("forward")
        return " > ".join(names) or None

    @property
    def module(self) -> int | None:
        """The innermost module at work."""
        if self.stack:
            return self.stack[-1]
        return self.last_module if self.phase("backward") and self.direction != "forward" else None

    @property
    def site(self) -> int:
        """The user's call that the innermost phase or pass came from."""
        if not self.phases:
            return self.pass_site if self.stack else 0
        phase, position = self.phases[-1]
        return self.pass_site if self.stack and self.pass_position > position else phase.site

    def apply(self, code: int) -> None:
        kind, index, _ = layout.split_code(code)
        if kind in layout.ENTRIES:
            self.direction = layout.ENTRIES[kind]
            self.last_module = index
            self.holds[index] = Hold(self.direction, self.position, self.step)
            if kind == layout.FORWARD:
                self.stack.append(index)
        elif kind in layout.EXITS:
            if kind == layout.FORWARD_END and index in self.stack:
                self._interrupt(len(self.stack) - self.stack[::-1].index(index))
                self.stack.pop()
            self.holds.pop(index, None)
        elif kind == layout.PASS:
            self._interrupt(0)
            self.pass_position = self.position
            self.pass_site = index
            self.pass_grad = bool(code >> layout.SIZE_SHIFT)
        elif kind == layout.PHASE:
            self.phases.append((self.process.names.phase(index), self.position))
        elif kind in (layout.PHASE_END, layout.PHASE_RAISED):
            self._leave(index, kind == layout.PHASE_RAISED)
        elif kind == layout.RELEASE_ALL:
            names = self.process.names
            self.holds = {module: hold for module, hold in self.holds.items() if names.module(module).model != index}
        self.position += 1

    def _leave(self, number: int, raised: bool) -> None:
        for place, (phase, began) in reversed(list(enumerate(self.phases))):
            if phase.id == number:
                del self.phases[place]
                if raised and self.pass_position > began:
                    self._interrupt(0)
                if raised and phase.name == "backward":
                    begun = {module: hold for module, hold in self.holds.items() if hold.position > began}
                    self.holds |= {module: replace(hold, was_abandoned=True) for module, hold in begun.items()}
                return

    def _interrupt(self, depth: int) -> None:
        for module in self.stack[depth:]:
            if hold := self.holds.get(module):
                self.holds[module] = Hold("interrupted", hold.position, hold.step)
        del self.stack[depth:]


def lead_up(process: Process, position: int, steps_back: int = 0) -> list[Chapter]:
    """The unbroken chapters up to the one that holds `position`, from the start of its step or of an earlier one."""
    stream = process.stream
    last = stream.chapter_at(position)
    recent = stream.chapters(stream.recent_chapters()[0].first)
    is_enough = recent[0].first == 0 or (recent[0].number <= last.number and recent[0].step < last.step - steps_back)
    chapters = [last]
    for earlier in reversed(recent if is_enough else stream.chapters()):
        if earlier.number < last.number:
            is_wanted = earlier.step >= last.step - steps_back and position - earlier.end < _LONGEST_REPLAY
            if earlier.number + 1 != chapters[-1].number or not is_wanted:
                break
            chapters.append(earlier)
    return chapters[::-1]


def replay(process: Process, chapters: list[Chapter]) -> Iterator[tuple[Moment, int]]:
    """Each event's code with the moment just before it, then the last moment with code 0. It is one changing object."""
    moment = Moment(process, phases=[(process.names.phase(number), -1) for number in chapters[0].phases])
    for chapter in chapters:
        moment.position = chapter.first
        moment.step = chapter.step
        for code in process.stream.codes(chapter).tolist():
            yield moment, code
            moment.apply(code)
    yield moment, 0


def moment_at(process: Process, position: int | None = None, steps_back: int = 0) -> Moment:
    """The state after `position` events; by default, after the last."""
    position = process.stream.end if position is None else position
    for moment, _ in replay(process, lead_up(process, position, steps_back)):
        if moment.position >= position:
            break
    return moment
