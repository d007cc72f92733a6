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
class Writer:
    """What one process printed, as far as that can be told."""

    rank: int | None
    pieces: list[Piece] = field(default_factory=list)


def _split_at_tags(text: str) -> tuple[str, list[tuple[int, str]]]:
    """The text before the first tag, then each tag's rank and text."""
    tags = list(RANK_TAG.finditer(text))
    starts = [*(tag.start() for tag in tags), len(text)]
    tagged = [(int(tag[tag.lastindex or 0]), text[tag.end() : end]) for tag, end in zip(tags, starts[1:], strict=True)]
    return text[: starts[0]], tagged


def split_by_writer(lines: list[Line], file_rank: int | None) -> list[Writer]:
    writers: dict[int | str, Writer] = {}  # by rank, or by source until a rank is named
    latest: dict[str, Writer] = {}  # by source
    interrupted: list[Writer] = []  # ranks whose line another's broke into: the rest of it is still to come
    for number, line in enumerate(lines):
        if line.is_bar:
            continue
        untagged, tagged = _split_at_tags(line.text) if "]" in line.text else (line.text, [])
        if not untagged.strip():
            while interrupted:  # only their newlines were missing
                interrupted.pop().pieces.append(Piece(number, "\n", True))
        elif interrupted:
            writer = interrupted[-1] if tagged else interrupted.pop()
            writer.pieces.append(Piece(number, untagged if tagged else f"{untagged}\n", True))
            latest[line.source] = writer
        else:
            writer = latest.get(line.source) or writers.setdefault(line.source, Writer(file_rank))
            writer.pieces.append(Piece(number, f"{untagged}\n", writer.rank == file_rank))
        for place, (rank, text) in enumerate(tagged, 1):
            writer = latest[line.source] = writers.setdefault(rank, Writer(rank))
            is_broken_into = place < len(tagged) <= _MOST_TAGS_IN_A_LINE
            writer.pieces.append(Piece(number, text if is_broken_into and text else f"{text}\n", True))
            if is_broken_into and tagged[place][0] != rank:
                interrupted.append(writer)
    return list(writers.values())
