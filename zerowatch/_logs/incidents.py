"""Finds the exceptions and the known lines in what one process printed."""

from __future__ import annotations

import bisect
import itertools
import re
from dataclasses import dataclass, field

import numpy as np

from zerowatch._logs.cleaning import Piece, Voice
from zerowatch._symptoms import SYMPTOMS, Sighting, Sign, Symptom, squeeze

_HEADER = re.compile(
    r"(?<![\w.'\"`<(])(?<!except )(?<!raise )(?<!class )(?:[a-z_]\w{0,40}\.){0,8}"
    r"((?:[A-Z_]\w{0,60}?)?(?:Error|Exception)|KeyboardInterrupt|StopIteration)(?:: ?|$)(?!:)",
    re.MULTILINE,
)
_FRAME = re.compile(
    r'([^\s"]{1,400})", line (\d{1,7})(?:,\s+in (<\w+>|\w+))?|(?<!\S)(\S{1,400}\.py):(\d{1,7})\s*in\s*(<\w+>|\w+)'
)
_START = re.compile(r"Traceback\s*\(most\s*recent\s*call\s*last\)")
_CHAINED = re.compile("Duringhandlingoftheabove|Theaboveexceptionwasthedirect")
_OWN_OUTPUT = re.compile(
    r"zerowatch:(?:error|warning|note|info)[\[:].{0,8000}?(?:zerowatch:toreadthisagain|(?=Traceback\(most)|$)"
)
_RANK_IN_TEXT = re.compile(r"Rank ?(\d{1,6})\]")
_FRAMES_BEFORE, _FRAMES_AFTER, _LONGEST_MESSAGE, _MOST_OF_A_SIGN = 40_000, 1500, 20_000, 2000


@dataclass
class Incident:
    line: int
    rank: int | None
    kind: str | None  # the exception's type; None for a printed line
    text: str  # for people
    sighting: Sighting
    frames: list[tuple[str, int, str]]  # outermost first
    symptom: Symptom | None = None
    doubtful: list[tuple[Symptom, Sign]] = field(default_factory=list)  # matched, but the frames do not confirm it
    is_ignored: bool = False  # Python reported it from a destructor
    handled: Incident | None = None  # it was raised while that one was being handled
    source: str = ""


class _Text:
    """A voice's text in two forms, as printed and squeezed, with the way from each to the other."""

    def __init__(self, voice: Voice) -> None:
        self.voice = voice
        self.raw = "".join(piece.text for piece in voice.pieces)
        self.squeezed = squeeze(self.raw)
        self._piece_starts = [0, *itertools.accumulate(len(piece.text) for piece in voice.pieces)]
        gaps = np.fromiter(itertools.chain.from_iterable(gap.span() for gap in re.finditer(r"\s+", self.raw)), np.int32)
        self._removed = np.concatenate([[0], np.cumsum(gaps[1::2] - gaps[::2])]).astype(np.int32)
        self._gap_places = gaps[1::2] - self._removed[1:]
        self.starts = [match.start() for match in _START.finditer(self.raw)]
        self.frames = [(m.start(), (m[1] or m[4], int(m[2] or m[5]), m[3] or m[6] or "")) for m in self._find_frames()]
        self._frame_starts = [start for start, _ in self.frames]

    def _find_frames(self) -> list[re.Match[str]]:
        # From each cheap landmark, so that a line with no spaces cannot make the search quadratic.
        marks = (mark.start() for mark in re.finditer(r'", line \d|\.py:\d+\s*in', self.raw))
        starts = (
            max(mark - 400, *(self.raw.rfind(stop, max(0, mark - 400), mark) + 1 for stop in ' \n"')) for mark in marks
        )
        return [match for start in starts if (match := _FRAME.match(self.raw, start))]

    def to_raw(self, place: int) -> int:
        return place + int(self._removed[np.searchsorted(self._gap_places, np.int32(place), "right")])

    def piece(self, position: int) -> Piece:
        return self.voice.pieces[bisect.bisect_right(self._piece_starts, position) - 1]

    def frames_between(self, start: int, end: int) -> list[tuple[str, int, str]]:
        low, high = (bisect.bisect_left(self._frame_starts, position) for position in (start, end))
        return [frame for _, frame in self.frames[low:high]]

    def next_frame(self, position: int) -> int:
        return _after(self._frame_starts, position, len(self.raw))


def _after(positions: list[int], position: int, default: int) -> int:
    place = bisect.bisect_right(positions, position)
    return positions[place] if place < len(positions) else default


def _before(positions: list[int], position: int, default: int) -> int:
    place = bisect.bisect_left(positions, position)
    return positions[place - 1] if place else default


def _incident(text: _Text, headers: list[int], position: int, kind: str | None) -> Incident:
    raw, piece = text.raw, text.piece(position)
    previous, start = _before(headers, position, -1), _before(text.starts, position, -1)
    since = max(0, start, position - _FRAMES_BEFORE, previous + 1)
    following = min(_after(headers, position, len(raw)), _after(text.starts, position, len(raw)))
    end = min(following, text.next_frame(position), position + 4000)
    first_line = raw[position : min(end, position + 400)].split("\n")
    shown = " ".join(first_line[: 1 if len(first_line[0]) > 60 and not first_line[0].rstrip().endswith(":") else 2])
    if kind is None or not first_line[0].rstrip().endswith(":"):
        shown = first_line[0]
    rank = text.voice.rank if piece.is_tagged else None
    if rank is None and (named := _RANK_IN_TEXT.findall(raw[max(0, position - 60) : position + 20])):
        rank = int(named[-1])
    # Frames that follow count too: without rank tags, tracebacks come interleaved.
    context = raw[since:position] + raw[end : min(following, end + _FRAMES_AFTER)]
    lead_in = squeeze(raw[max(0, previous, start - 400) : start]) if start > previous else ""
    return Incident(
        line=piece.line,
        rank=rank,
        kind=kind,
        text=" ".join(shown.split()),
        sighting=Sighting.of(raw[position:end], context),
        frames=text.frames_between(since, position),
        is_ignored="Exceptionignoredin" in lead_in[-200:] or "__del__" in raw[max(since, position - 300) : position],
    )


def find_incidents(voice: Voice) -> list[Incident]:
    text = _Text(voice)
    own = [
        text.to_raw(place)
        for match in _OWN_OUTPUT.finditer(text.squeezed)
        for place in (match.start(), match.end() - 1)
    ]

    def is_quoted(position: int) -> bool:
        """zerowatch's own explanation repeats the error."""
        return bisect.bisect_right(own, position) % 2 == 1

    marks = (mark.start() for mark in re.finditer("Error|Exception|KeyboardInterrupt|StopIteration", text.raw))
    found = {
        m.start(): m
        for mark in marks
        for m in _HEADER.finditer(text.raw, max(0, mark - 160), mark + 22)
        if m.end(1) > mark >= m.start(1) and text.raw[m.end(1) : m.end(1) + 1] in (":", "\n", "")
    }
    headers = [position for position, match in found.items() if not is_quoted(position) and match[1] != "Error"]
    incidents = {position: _incident(text, headers, position, found[position][1]) for position in headers}
    for earlier, later in itertools.pairwise(headers):
        if _CHAINED.search(squeeze(text.raw[earlier : min(later, earlier + 4000)])):
            incidents[later].handled = incidents[earlier]
    for symptom in SYMPTOMS.values():
        for sign in symptom.signs:
            for match in sign.find(text.squeezed)[:_MOST_OF_A_SIGN]:
                position = text.to_raw(match.start())
                header = _before(headers, position + 1, -1)
                is_message = header >= 0 and position < min(
                    text.next_frame(header), _after(text.starts, header, 1 << 62), header + _LONGEST_MESSAGE
                )
                if is_message and sign.printed:
                    is_message = text.piece(header) is text.piece(position) and position - header < 200
                if is_quoted(position) or (not is_message and _is_source_line(text, position, sign)):
                    continue
                if not is_message and position not in incidents:
                    incidents[position] = _incident(text, headers, position, None)
                incident = incidents[header if is_message else position]
                if not sign.fits(incident.sighting):
                    incident.doubtful.append((symptom, sign))
                elif incident.symptom is None:
                    incident.symptom = symptom
    return [
        incident for _, incident in sorted(incidents.items()) if incident.kind or incident.symptom or incident.doubtful
    ]


def _is_source_line(text: _Text, position: int, sign: Sign) -> bool:
    """A traceback quotes the `raise` statement, whose string is not yet the error."""
    return not sign.printed and bool(
        re.search(r"(raise \w+\(|assert [^\n]*, )f?[\"'][^\n]{0,60}$", text.raw[max(0, position - 200) : position])
    )
