"""Undoes what terminals, launchers and pastes do to output, and sorts it by the process that wrote it."""

from __future__ import annotations

import re
from collections import Counter
from dataclasses import dataclass, field

_ESCAPES = re.compile(
    r"(?:\x1b|\\u001b|\\x1b|#033|\^\[|\ufffd|\u241b)\[[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\x1b\n]{0,500}(?:\x07|"
    r"\x1b\\)|[\0\ufeff]"
)
_TIME = r"\d{2}:\d{2}:\d{2}(?:[.,]\d+)?(?:Z|[+-]\d{2}:?\d{2})?"
_DATE = r"(?:\d{2,4}[-/]\d{2}[-/]\d{2,4}[T _]|[A-Z][a-z]{2} [ \d]\d )"
_PREFIX = re.compile(
    rf"""\ {{0,3}}(?:>\ ?)+
    | \[?{_DATE}?{_TIME}\]?(?:\ std(?:out|err)\ [FP])?:?\ ?
    | \[\d{{5,}}\][ ]
    | (?P<source>
        \(\w[\w.:-]{{0,80}}\ pid=\d+[^()]{{0,80}}\)
      | \[pod/[^\]]{{1,200}}\]
      | [a-z][\w.-]{{0,80}}\ {{1,20}}\|(?=\ )
      | \ {{0,4}}\d{{1,5}}:(?=\ |$)
      | (?=[\w.-]{{0,80}}\d)(?![\w.]{{0,80}}(?:Error|Exception))[a-z0-9][\w.-]{{0,80}}:(?=\ |$)
    )\ ?""",
    re.VERBOSE,
)
_LINE_NUMBER = re.compile(r" {0,8}\d{1,9}(?:\t| ?\| ?| |$)")
_RANK_TAG = re.compile(r"\[(?:rank|default)(\d{1,6})\]: ?|\[\d+,(\d{1,6})\]<std(?:err|out)>: ?|^\[(\d{1,4})\]: ?")
_BOXED = re.compile(r"^(?P<tag>[^│]{0,24})│ (?P<text>.*) │\s*$")
_BOXED_SOURCE = re.compile(r" {1,8}\d+ |│ |[╭╰]")
_BOX_DRAWING = re.compile("[\u2500-\u257f❱]+")
_NARROWEST = 30


@dataclass
class Line:
    number: int
    text: str
    source: str = ""  # the host, task or actor that a prefix named


@dataclass
class Piece:
    line: int
    text: str
    is_tagged: bool  # it carried its rank itself, and did not merely follow a line that did


@dataclass
class Voice:
    """What one process printed, as far as that can be told."""

    rank: int | None
    pieces: list[Piece] = field(default_factory=list)


def _unwrap(lines: list[Line]) -> list[Line]:
    """Join lines that a terminal broke at its edge, which shows as several lines of exactly the greatest length."""
    lengths = Counter(len(line.text) for line in lines)
    width = max(lengths, default=0)
    if width < _NARROWEST or lengths[width] < 2:
        return lines
    joined: list[tuple[Line, list[str]]] = []
    is_open = False
    for line in lines:
        prefix = _PREFIX.match(line.text)
        starts_afresh = (
            _RANK_TAG.match(line.text)
            or (prefix and len(prefix[0]) > 4)
            or line.text.startswith(("│", "╰", "Traceback (most"))
        )
        if (
            is_open
            and not starts_afresh
            and line.source == joined[-1][0].source
            and not _begins_error(line.text, joined[-1][1][-1])
        ):
            joined[-1][1].append(line.text)
        else:
            joined.append((line, [line.text]))
        is_open = len(line.text) == width and not line.text.endswith("  ")
    return [Line(line.number, "".join(parts), line.source) for line, parts in joined]


def _begins_error(text: str, before: str) -> bool:
    """A line can be exactly as long as the terminal is wide, and the error that follows it is still its own line."""
    return bool(re.match(r"[A-Z]\w+(Error|Exception):", text)) and not before.endswith((".", " "))


def _strip_prefixes(lines: list[Line]) -> list[Line]:
    filled = [line.text for line in lines if line.text.strip()]
    is_numbered = len(filled) > 1 and sum(bool(_LINE_NUMBER.match(text)) for text in filled) >= 0.8 * len(filled)
    hosts = Counter(match[0] for text in filled if (match := re.match(r"[a-z][\w.-]{0,80}: ", text)))
    frequent = tuple(host for host, count in hosts.most_common(64) if count >= max(3, len(filled) / 20))
    for line in lines:
        text = line.text
        if is_numbered and (number := _LINE_NUMBER.match(text)):
            text = text[number.end() :]
        if text.startswith(frequent):
            line.source, _, text = text.partition(": ")
        for _ in range(6):
            if not (prefix := _PREFIX.match(text)):
                break
            line.source += (prefix["source"] or "").strip()
            text = text[prefix.end() :]
        line.text = text
    return lines


def _unbox(lines: list[Line]) -> list[Line]:
    """rich draws a traceback in a panel, with source lines around each frame that may quote other errors."""
    plain: list[Line] = []
    is_open = False
    for line in lines:
        boxed = _BOXED.match(line.text) if "│" in line.text else None
        if boxed and is_open and boxed["text"].strip():
            plain[-1].text += boxed["text"].rstrip()
        elif not boxed or not _BOXED_SOURCE.match(boxed["text"]):
            plain.append(Line(line.number, _BOX_DRAWING.sub(" ", line.text).rstrip(), line.source))
        is_path = bool(boxed and not _BOXED_SOURCE.match(boxed["text"]) and "❱" not in boxed["text"])
        is_open = is_path and bool(boxed and not boxed["text"].endswith(" ")) and len(plain[-1].text) < 1000
    return plain


def clean(data: bytes, first_line: int = 0) -> list[Line]:
    text = _ESCAPES.sub("", data.decode(errors="replace")).replace("\ufffd", "").replace("\xa0", " ")
    if '\\n  File \\"' in text or '\\n  File "' in text or '{"log":"' in text:  # a traceback inside JSON or a repr
        text = text.replace('{"log":"', "").replace("\\n", "\n").replace('\\"', '"').replace("\\'", "'")
    lines = [Line(number, line) for number, line in enumerate(re.split(r"\r*\n|\r", text), first_line)]
    # Twice, because a paste can be wrapped before its lines are quoted or numbered, or after.
    numbered = sum(bool(_LINE_NUMBER.match(line.text)) for line in lines[:200]) >= 0.95 * len(lines[:200]) - 1
    quoted = sum(line.text.startswith(">") for line in lines[:200]) >= 0.95 * len(lines[:200]) - 1
    lines = _strip_prefixes(lines if numbered or quoted else _unwrap(lines))
    return _unbox(_strip_prefixes(_unwrap(lines)))


def split_voices(lines: list[Line], file_rank: int | None) -> list[Voice]:
    voices: dict[object, Voice] = {}
    current: dict[str, Voice] = {}
    interrupted: list[Voice] = []  # ranks whose line another's broke into: the rest of it is still to come
    for line in lines:
        first, *rest = _RANK_TAG.split(line.text)
        parts = [(int(next(filter(None, rest[i : i + 3]))), rest[i + 3]) for i in range(0, len(rest), 4)]
        if first.strip():
            was_interrupted = bool(interrupted)
            voice = (
                interrupted.pop()
                if interrupted
                else current.get(line.source) or voices.setdefault(line.source, Voice(file_rank))
            )
            voice.pieces.append(
                Piece(line.number, first if parts else f"{first}\n", was_interrupted or voice.rank == file_rank)
            )
            current[line.source] = voice
            interrupted += [voice] * (was_interrupted and bool(parts))
        else:
            interrupted.clear()
        for place, (rank, text) in enumerate(parts, 1):
            voice = current[line.source] = voices.setdefault(rank, Voice(rank))
            is_broken_into = place < len(parts) <= 3
            voice.pieces.append(Piece(line.number, text if is_broken_into and text else f"{text}\n", True))
            interrupted += [voice] * (is_broken_into and parts[place][0] != rank)
    return list(voices.values())
