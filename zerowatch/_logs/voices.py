"""Sorts a log's lines by the process that wrote them."""

from __future__ import annotations

from dataclasses import dataclass, field

from zerowatch._logs.cleaning import RANK_TAG, Line

_MOST_TAGS_IN_A_LINE = 3  # with more, it is a flattened paste, and no rank was interrupted


@dataclass(slots=True)
class Piece:
    line: int
    text: str
    is_tagged: bool  # it carried its rank itself, and did not merely follow a line that did


@dataclass
class Voice:
    """What one process printed, as far as that can be told."""

    rank: int | None
    pieces: list[Piece] = field(default_factory=list)


def _split_at_tags(text: str) -> tuple[str, list[tuple[int, str]]]:
    """The text before the first tag, then each tag's rank and text."""
    tags = list(RANK_TAG.finditer(text))
    starts = [*(tag.start() for tag in tags), len(text)]
    tagged = [(int(tag[tag.lastindex or 0]), text[tag.end() : end]) for tag, end in zip(tags, starts[1:], strict=True)]
    return text[: starts[0]], tagged


def split_voices(lines: list[Line], file_rank: int | None) -> list[Voice]:
    voices: dict[int | str, Voice] = {}  # by rank, or by source until a rank is named
    latest: dict[str, Voice] = {}  # by source
    interrupted: list[Voice] = []  # ranks whose line another's broke into: the rest of it is still to come
    for number, line in enumerate(lines):
        if line.is_bar:
            continue
        untagged, tagged = _split_at_tags(line.text) if "]" in line.text else (line.text, [])
        if not untagged.strip():
            while interrupted:  # only their newlines were missing
                interrupted.pop().pieces.append(Piece(number, "\n", True))
        elif interrupted:
            voice = interrupted[-1] if tagged else interrupted.pop()
            voice.pieces.append(Piece(number, untagged if tagged else f"{untagged}\n", True))
            latest[line.source] = voice
        else:
            voice = latest.get(line.source) or voices.setdefault(line.source, Voice(file_rank))
            voice.pieces.append(Piece(number, f"{untagged}\n", voice.rank == file_rank))
        for place, (rank, text) in enumerate(tagged, 1):
            voice = latest[line.source] = voices.setdefault(rank, Voice(rank))
            is_broken_into = place < len(tagged) <= _MOST_TAGS_IN_A_LINE
            voice.pieces.append(Piece(number, text if is_broken_into and text else f"{text}\n", True))
            if is_broken_into and tagged[place][0] != rank:
                interrupted.append(voice)
    return list(voices.values())
