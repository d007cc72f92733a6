"""A writer as one text, indexed so that every look-up in it is a binary search."""

from __future__ import annotations

import bisect
import itertools
import re

import numpy as np

from zerowatch._known.symptom import squeeze
from zerowatch._logs.writers import Piece, Writer

Frame = tuple[str, int, str]  # file, line, function

_FRAME = re.compile(
    r'([^\s"]{1,400})", line (\d{1,7})(?:,\s+in (<\w+>|\w+))?'
    r"|(?<!\S)(\S{1,400}\.py):\s?(\d{1,7})\s*in\s*(<\w+>|\w+)"  # as rich prints it
)
_FRAME_LANDMARK = re.compile(r'", line \d|\.py:\s?\d+\s*in')
_TRACEBACK = re.compile(r"Traceback\s*\(most\s*recent\s*call\s*last\)")
_OWN_START = re.compile(r"zerowatch:(?:error|warning|note|info)[\[:]")
# A warning from a live job has no last line, so whatever else a job prints must end it too.
_OWN_END = re.compile(
    r"zerowatch:toreadthisagain|Traceback\(most|ProcessGroupNCCL\.cpp:\d+\]|launch\.py:\d+:|elastic[/.]multiproc"
    r"|terminatecalled|slurmstepd|LOADREPORT|Someweightsof|FatalPythonerror|mostrecentcallfirst"
)
_LONGEST_OWN_OUTPUT = 8000
_IS_SPACE = np.array([chr(code).isspace() for code in range(0x3002)])  # none is higher


def after(positions: list[int], position: int, default: int) -> int:
    place = bisect.bisect_right(positions, position)
    return positions[place] if place < len(positions) else default


def before(positions: list[int], position: int, default: int) -> int:
    place = bisect.bisect_left(positions, position)
    return positions[place - 1] if place else default


class Transcript:
    """The text in two forms, as printed and squeezed. zerowatch's own explanations are blanked out of both."""

    def __init__(self, writer: Writer) -> None:
        self.writer = writer
        self._piece_starts = [0, *itertools.accumulate(len(piece.text) for piece in writer.pieces)]
        self._set_text("".join(piece.text for piece in writer.pieces))
        if "zerowatch:" in self.squeezed:
            self._set_text(self._without_own_output())
        self.tracebacks = [match.start() for match in _TRACEBACK.finditer(self.raw)]
        matches = self._find_frames()
        self.frame_starts = [match.start() for match in matches]
        self._frames = [(m[1] or m[4], int(m[2] or m[5]), m[3] or m[6] or "") for m in matches]

    def _set_text(self, raw: str) -> None:
        self.raw = raw
        self.squeezed = squeeze(raw)
        is_space = _IS_SPACE.take(np.frombuffer(raw.encode("utf-32-le"), np.uint32), mode="clip")
        self._raw_positions = np.flatnonzero(~is_space).astype(np.int32)

    def _without_own_output(self) -> str:
        """It repeats the error, and names versions and remedies that the job never printed."""
        ends = [match.start() for match in _OWN_END.finditer(self.squeezed)]
        parts = []
        done = 0
        for match in _OWN_START.finditer(self.squeezed):
            end = min(after(ends, match.start(), len(self.squeezed)), match.start() + _LONGEST_OWN_OUTPUT)
            start = max(done, self.to_raw(match.start()))
            end = self.to_raw(end - 1) + 1
            parts += [self.raw[done:start], "\n" * (end - start)]
            done = end
        return "".join([*parts, self.raw[done:]])

    def _find_frames(self) -> list[re.Match[str]]:
        # From each cheap landmark, so that a line with no spaces cannot make the search quadratic.
        frames = []
        for landmark in _FRAME_LANDMARK.finditer(self.raw):
            earliest = max(0, landmark.start() - 400)
            start = max(earliest, *(self.raw.rfind(stop, earliest, landmark.start()) + 1 for stop in ' \n"'))
            frame = _FRAME.match(self.raw, start)
            if frame and frame[1] != "importlib._bootstrap)":  # how the file name of one of our wrappers ends
                frames.append(frame)
        return frames

    def to_raw(self, squeezed_position: int) -> int:
        return int(self._raw_positions[squeezed_position])

    def piece_at(self, position: int) -> Piece:
        return self.writer.pieces[bisect.bisect_right(self._piece_starts, position) - 1]

    def frames_between(self, start: int, end: int) -> list[Frame]:
        return self._frames[bisect.bisect_left(self.frame_starts, start) : bisect.bisect_left(self.frame_starts, end)]
