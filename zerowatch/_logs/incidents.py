"""Finds the exceptions and the known lines in what one process printed."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from zerowatch._known.symptom import ErrorText, Signature, Symptom, squeeze
from zerowatch._known.symptoms import SYMPTOMS
from zerowatch._logs.progress import Moment
from zerowatch._logs.transcript import Frame, Transcript, after, before

_HEADER_LANDMARK = re.compile(r"(?:Error|Exception|KeyboardInterrupt|StopIteration)(?=:(?!:)| *\n)")
_HEADER = re.compile(
    r"(?<![\w.'\"<(])(?<!except )(?<!raise )(?<!class )(?:[a-z_]\w{0,40}\.){0,8}"
    r"([A-Z_]\w{0,60}Error|(?:[A-Z_]\w{0,60})?Exception|KeyboardInterrupt|StopIteration)\Z"
)
# Any other class is known only by its place, at the margin after a frame.
_AFTER_A_FRAME = re.compile(
    r'", line \d{1,7}, in \S{1,200}\n(?: {4}[^\n]{0,400}\n){0,8}'
    r"((?:[a-z_]\w{0,40}\.){1,8}(\w{1,60})|([A-Z][a-z]{1,30}[A-Z][A-Za-z]{1,60}))(?<!Warning)(?=: \S|\n)"
)
_CHAINED = re.compile("Duringhandlingoftheabove|Theaboveexceptionwasthedirect")
_RANK_BEFORE = re.compile(r"Rank ?(\d{1,6})\][^][]*\Z")
_RANK_WITHIN = re.compile(r"aborted on rank (\d{1,6})\.")
_OPEN_STRING = re.compile(r"(raise [\w.]+\(\s*|assert [^\n]*, \(?\s*)f?(\"[^\n\"]{0,60}|'[^\n']{0,60})\Z")
_NOTEBOOK_MARGIN = re.compile(r"^ +\d+ +\Z", re.MULTILINE)  # the line that raised has an arrow instead
_OMISSION = re.compile(r"[\[(<]?\s*(\.{3,}|…+|。{3,}|snip|truncated|omitted)\s*[\])>]?", re.IGNORECASE)
_LONGEST_TRACEBACK = 40_000
_LONGEST_MESSAGE = 20_000
_NEARBY = 1500
_MOST_SOURCE_LINES = 3
_MOST_OF_A_KIND = 2000  # in one writer, which can hold the untagged lines of that many ranks
_MOST_ALIKE = 4  # repeats of one text, from one rank
_NO_DIGITS = str.maketrans("", "", "0123456789")
_Item = TypeVar("_Item")


@dataclass
class Incident:
    line: int  # within its stretch of the log
    rank: int | None
    kind: str | None  # the exception's type; None for a printed line
    text: str  # for people
    error_text: ErrorText
    frames: list[Frame]  # outermost first
    is_cut: bool = False  # frames may be missing between the last one and the error
    lead_in: str = ""  # what its line has before the text
    symptom: Symptom | None = None
    doubtful: list[tuple[Symptom, Signature]] = field(default_factory=list)  # matched, but the frames do not confirm it
    is_ignored: bool = False  # Python reported it from a destructor
    handled: Incident | None = None  # it was raised while that one was being handled
    moment: Moment = field(default_factory=Moment)
    follows_trace_message: bool = False

    @property
    def code(self) -> str | None:
        return self.symptom.code if self.symptom else None


def first_and_last(items: Sequence[_Item], most: int) -> list[_Item]:
    """The middle of a flood says nothing that its ends do not."""
    return list(items) if len(items) <= most else [*items[: most // 2], *items[-most // 2 :]]


class _Finder:
    def __init__(self, text: Transcript) -> None:
        self.text = text
        self.incidents: dict[int, Incident] = {}  # by position
        self.kinds = self._find_headers()  # position -> the exception's type
        self.headers = list(self.kinds)

    def _find_headers(self) -> dict[int, str]:
        raw = self.text.raw
        kinds = {}
        for landmark in _HEADER_LANDMARK.finditer(raw):
            end = landmark.end()
            earliest = max(0, end - 160)
            word = max(earliest, raw.rfind(" ", earliest, end), raw.rfind("\n", earliest, end))
            if header := _HEADER.search(raw, word, end):
                kinds[header.start()] = header[1]
        for header in _AFTER_A_FRAME.finditer(raw) if self.text.tracebacks else ():
            kinds.setdefault(header.start(1), header[2] or header[3])
        return dict(sorted(kinds.items()))

    def _thinned(self, positions: list[int]) -> list[int]:
        """The first and last few of each text, so that a flood neither takes long nor hides another error."""
        if len(positions) <= _MOST_ALIKE:
            return positions
        alike = defaultdict(list)
        for position in positions:
            rank = self._rank_at(position) if self.text.writer.rank is None else None
            alike[rank, self.text.raw[position : position + 100].translate(_NO_DIGITS)[:60]].append(position)
        kept = sorted(position for group in alike.values() for position in first_and_last(group, _MOST_ALIKE))
        return first_and_last(kept, _MOST_OF_A_KIND)

    def find(self) -> list[Incident]:
        for header in self._thinned(self.headers):
            incident = self._incident_at(header)
            earlier = before(self.headers, header, -1)
            if earlier >= 0 and _CHAINED.search(squeeze(self.text.raw[earlier : min(header, earlier + 4000)])):
                incident.handled = self._incident_at(earlier)
        for symptom in SYMPTOMS.values():
            for signature in symptom.signatures:
                positions = [self.text.to_raw(match.start()) for match in signature.find(self.text.squeezed)]
                kept = set(self._thinned(positions))
                for position in positions:
                    owner = self._header_for(position, signature)
                    is_wanted = position in kept or owner in self.incidents
                    if is_wanted and not self._is_quoted_source(position, signature):
                        _label(self._incident_at(position if owner is None else owner), symptom, signature)
        return [self.incidents[position] for position in sorted(self.incidents)]

    def _header_for(self, position: int, signature: Signature) -> int | None:
        """The exception that the signature at this position belongs to."""
        text = self.text
        if signature.is_assertion:
            header = after(self.headers, position, -1)
            is_next = self.kinds.get(header) == "AssertionError" and not text.frames_between(position, header)
            return header if is_next and header - position < 400 else None
        header = before(self.headers, position + 1, -1)
        if header < 0 or position >= min(self._message_end(header), header + _LONGEST_MESSAGE):
            return None
        is_same_line = text.piece_at(header) is text.piece_at(position) and position - header < 200
        return header if is_same_line or not signature.printed else None

    def _is_quoted_source(self, position: int, signature: Signature) -> bool:
        """A traceback quotes source code, whose strings and other assertions are not the error."""
        before = self.text.raw[max(0, position - 200) : position]
        if signature.is_assertion:
            return bool(_NOTEBOOK_MARGIN.search(before))
        return not signature.printed and bool(_OPEN_STRING.search(before))

    def _message_end(self, position: int) -> int:
        text = self.text
        return min(
            after(places, position, len(text.raw)) for places in (self.headers, text.tracebacks, text.frame_starts)
        )

    def _rank_at(self, position: int) -> int | None:
        text = self.text
        if text.piece_at(position).is_tagged and text.writer.rank is not None:
            return text.writer.rank
        before = text.raw[max(0, position - 60) : position].rpartition("\n")[2]
        named = _RANK_BEFORE.search(before) or _RANK_WITHIN.search(text.raw, position, position + 100)
        return int(named[1]) if named else None

    def _is_cut(self, start: int, position: int) -> bool:
        """In a whole traceback, only the last frame's source stands between that frame and the error."""
        last_frame = before(self.text.frame_starts, position, -1)
        if last_frame < start:
            return False
        between = self.text.raw[last_frame:position].split("\n")[1:-1]
        if any(_OMISSION.fullmatch(line.strip()) for line in between):
            return True
        # A paste can lose its indentation, and a terminal can wrap the frame and its source.
        unindented = [line for line in between if not line.startswith(" ") and line.strip("^~ ")]
        return len(unindented) > _MOST_SOURCE_LINES

    def _incident_at(self, position: int) -> Incident:
        if position in self.incidents:
            return self.incidents[position]
        text = self.text
        raw = self.text.raw
        kind = self.kinds.get(position)
        previous = before(self.headers, position, -1)
        traceback = before(text.tracebacks, position, -1)
        # No header bounds a run of printed lines, so each gets less of the text, or their cost would be quadratic.
        reach = _LONGEST_TRACEBACK if kind else 2 * _NEARBY
        start = max(0, traceback, previous + 1, position - reach)
        end = min(self._message_end(position), position + (4000 if kind else _NEARBY))
        following = min(after(places, position, len(raw)) for places in (self.headers, text.tracebacks))
        # Frames that follow count too: without rank tags, tracebacks come interleaved.
        context = raw[start:position] + raw[end : min(following, end + _NEARBY)]
        preamble = squeeze(raw[max(0, previous, traceback - 400) : traceback]) if traceback == start else ""
        self.incidents[position] = Incident(
            line=text.piece_at(position).line,
            rank=self._rank_at(position),
            kind=kind,
            text=_first_line(raw[position : min(end, position + 400)]),
            error_text=ErrorText.of(raw[position:end], context),
            frames=text.frames_between(start, position),
            is_cut=self._is_cut(start, position),
            lead_in=raw[max(0, position - 80) : position].rpartition("\n")[2].lstrip(),
            is_ignored="Exceptionignoredin" in preamble[-200:]
            or "__del__" in raw[max(start, position - 300) : position],
        )
        return self.incidents[position]


def _label(incident: Incident, symptom: Symptom, signature: Signature) -> None:
    if incident.symptom is None and signature.fits(incident.error_text):
        incident.symptom = symptom
    elif incident.symptom is None and (symptom, signature) not in incident.doubtful:
        incident.doubtful.append((symptom, signature))


def _first_line(message: str) -> str:
    """With the second, if the first only introduces it."""
    lines = message.split("\n")
    return " ".join(" ".join(lines[: 2 if lines[0].rstrip().endswith(":") else 1]).split())


def find_incidents(text: Transcript) -> list[Incident]:
    return _Finder(text).find()
