"""Undoes what pastes, terminals and launchers do to output, last step first."""

from __future__ import annotations

import itertools
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from zerowatch._logs.collectors import from_json_lines

RANK_TAG = re.compile(
    r"\[(?:rank|default)(\d{1,6})\]: ?"
    r"|\[\d{1,9},(\d{1,6})\]<std(?:err|out)>: ?"  # mpirun
    r"|^\[(\d{1,4})\]:(?! *$) ?"  # alone on its line, it only numbers torchrun's list of failures
)
BAR = re.compile(
    r"(?P<label>: +)?(?<!\d)\d{1,3}%\|[^|\n]{0,300}\| *(?P<step>\d{1,9})/(?P<total>\d{1,9}) \[[^][]{0,200}\]?"
)

_ESCAPES = re.compile(
    r"(?:\x1b|\\u001b|\\x1b|#033|\^\[|\ufffd|\u241b)\[[0-9;?]{0,40}[A-Za-z]"  # also as JSON, syslog and pagers spell it
    r"|\x1b\][^\x07\x1b\n]{0,500}(?:\x07|\x1b\\)"
    r"|[\0\ufeff\ufffd\ud800-\udfff]"
)
_TIME = r"\d{2}:\d{2}:\d{2}(?:[.,]\d{1,9})?(?:Z|[+-]\d{2}:?\d{2})?"
_DATE = r"(?:\d{2,4}[-/]\d{2}[-/]\d{2,4}[T _]|[A-Z][a-z]{2} [ \d]\d )"
_PREFIX = re.compile(
    rf"""\ {{0,3}}(?:>\ ?)+
    | \[?{_DATE}?{_TIME}\]?(?:\ std(?:out|err)\ [FP])?:?\ ?
    | \[\d{{5,9}}\][ ]                                    # a process id
    | (?P<source>
        \(\w[\w.:-]{{0,80}}\ pid=\d+[^()]{{0,80}}\)       # Ray
      | \[pod/[^\]]{{1,200}}\]                            # kubectl
      | [a-z][\w.-]{{0,80}}\ {{1,20}}\|(?=\ |$)           # docker compose
      | \ {{0,4}}\d{{1,5}}:(?=\ |$)                       # srun --label
      | localhost:(?=\ |$)                                # pdsh
      | (?=[\w.-]{{0,80}}\d)(?![\w.]{{0,80}}(?:Error|Exception))[a-z0-9][\w.-]{{0,80}}:(?=\ |$)
    )\ ?""",
    re.VERBOSE,
)
_HOST = re.compile(r"[a-z][\w.-]{0,80}: ")
_QUOTE = re.compile(r"(?:> ?){1,4}")
_LINE_NUMBER = re.compile(r" {0,8}(\d{1,9})(\t|: ?| ?\| ?| |$)")
_ERROR_START = re.compile(r"[A-Z]\w{1,60}(Error|Exception):")
_BOXED = re.compile(r"[^│]{0,24}│ (?P<text>.*) │")
_BOXED_SOURCE = re.compile(r" {1,8}\d+ |│ |[╭╰]")
_BOX_DRAWING = re.compile("[\u2500-\u257f❱]+")
_TERMINAL_WIDTHS = range(30, 500)
_MOST_PREFIXES = 6
_MOST_REPEATS = 25


@dataclass(slots=True)
class Line:
    text: str
    source: str = ""  # the host, task or actor that a prefix named
    is_bar: bool = False


def _decode(data: bytes) -> str:
    text = _ESCAPES.sub("", from_json_lines(data.decode(errors="replace"))).replace("\xa0", " ")
    if '\\n  File \\"' in text or '\\n  File "' in text or '{"log":"' in text:  # a traceback inside JSON or a repr
        text = text.replace('{"log":"', "").replace("\\n", "\n").replace('\\"', '"').replace("\\'", "'")
    return text


def _strip_margin(texts: list[str]) -> list[str]:
    """Remove Markdown quoting and line numbers. Every line loses the same, so that a terminal's width still shows."""
    filled = sum(map(bool, texts))
    quotes = Counter(quote[0] for text in texts if (quote := _QUOTE.match(text)))
    if quotes.total() > 0.8 * filled:
        usual = quotes.most_common(1)[0][0]
        texts = [text.removeprefix(usual) for text in texts]
    numbers = [_LINE_NUMBER.match(text) for text in texts]
    values = (int(number[1]) for number in numbers if number)
    if sum(later > earlier for earlier, later in itertools.pairwise(values)) < max(1, 0.95 * filled - 2):
        return texts  # Slurm's task labels look the same, but do not keep rising
    gap = Counter(number[2] for number in numbers if number).most_common(1)[0][0]
    return [
        text[number.end(1) :].removeprefix(gap) if number else text for text, number in zip(texts, numbers, strict=True)
    ]


def _terminal_width(lines: list[Line]) -> int | None:
    """A hard wrap shows as several lines of exactly the greatest length, which are not one line from several ranks."""
    width = max((len(line.text) for line in lines), default=0)
    if width not in _TERMINAL_WIDTHS:
        return None
    full = {re.sub(r"\d", "", line.text) for line in lines if len(line.text) == width}
    return width if len(full) > 1 else None


def _starts_afresh(text: str, before: str) -> bool:
    """A line can be exactly as long as the terminal is wide, and yet be whole."""
    prefix = _PREFIX.match(text)
    return bool(
        RANK_TAG.match(text)
        or (prefix and (len(prefix[0]) > 4 or before.startswith(prefix[0])))
        or text.startswith("Traceback (most")
        or (text.startswith(("│", "╰")) and before.endswith(("│", "╮")))
        or (_ERROR_START.match(text) and not before.endswith((".", " ")))
    )


def _unwrap(lines: list[Line]) -> list[Line]:
    width = _terminal_width(lines)
    if width is None:
        return lines
    groups: list[list[Line]] = []
    for line in lines:
        before = groups[-1][-1] if groups else Line("")
        if len(before.text) == width and line.source == before.source and not _starts_afresh(line.text, before.text):
            groups[-1].append(line)
        else:
            groups.append([line])
    return [Line("".join(line.text for line in group), group[0].source) for group in groups]


def _unflatten(line: Line) -> list[Line]:
    """Where newlines became spaces, the prefix that each line had shows where they were."""
    prefix = _PREFIX.match(line.text) if len(line.text) > _TERMINAL_WIDTHS[-1] and "\r" not in line.text else None
    if not prefix or ">" in prefix[0]:
        return [line]
    alike = re.sub(r"\d+", r"\\d{1,9}", re.escape(" ".join(prefix[0].split()))).replace(r"\ ", " {1,20}")
    texts = re.split(f" (?={alike}(?: |$))", line.text)
    return [Line(text) for text in texts] if len(texts) > 3 else [line]


def _strip_prefixes(lines: list[Line]) -> list[Line]:
    # A host name with no digit in it looks like any "word: ", so it has to begin many lines.
    hosts = Counter(host[0] for line in lines if (host := _HOST.match(line.text)))
    frequent = {host for host, count in hosts.items() if count >= max(3, len(lines) / 20)}
    for line in lines:
        if frequent and (host := _HOST.match(line.text)) and host[0] in frequent:
            line.source, _, line.text = line.text.partition(": ")
        for _attempt in range(_MOST_PREFIXES):
            if not (prefix := _PREFIX.match(line.text)):
                break
            line.source += (prefix["source"] or "").strip()
            line.text = line.text[prefix.end() :]
    return lines


def _split_off_bars(line: Line) -> Iterator[Line]:
    """tqdm ends no line, so its bar can stand in front of, or in the middle of, anything."""
    if "\r" not in line.text and "%|" not in line.text:
        yield line
        return
    for shown in line.text.split("\r"):
        start = 0
        for bar in BAR.finditer(shown):
            if (before := shown[start : bar.start()]).strip():
                yield Line(before, line.source)
            is_rank_tags_colon = before.endswith("]")
            yield Line(bar[0].lstrip(": ") if is_rank_tags_colon else bar[0], line.source, is_bar=True)
            start = bar.end()
        if shown[start:].strip():
            yield Line(shown[start:], line.source)


def _unbox(lines: list[Line]) -> list[Line]:
    """rich draws a traceback in a panel, with source lines around each frame that may quote other errors."""
    plain: list[Line] = []
    folded: Line | None = None  # a frame whose path reached the panel's edge
    is_in_panel = False
    for line in lines:
        boxed = _BOXED.fullmatch(line.text.rstrip()) if "│" in line.text else None
        if boxed or "╰" in line.text:
            is_in_panel = bool(boxed)
        elif is_in_panel and _ERROR_START.search(line.text):
            plain.append(Line("...", line.source))  # it lacks its lower edge, and so perhaps its last frames
            is_in_panel = False
        if boxed is None:
            line.text = line.text if line.text.isascii() or line.is_bar else _BOX_DRAWING.sub(" ", line.text)
            plain.append(line)
            continue
        text = boxed["text"]
        is_path = not _BOXED_SOURCE.match(text) and "❱" not in text
        if folded and is_path:
            folded.text += text.rstrip()
        elif not _BOXED_SOURCE.match(text):
            folded = Line(_BOX_DRAWING.sub(" ", line.text).rstrip(), line.source)
            plain.append(folded)
        if not is_path or text.endswith(" ") or (folded and len(folded.text) > 1000):
            folded = None
    return plain


def clean(data: bytes) -> list[Line]:
    # A line can be repeated by millions, and only repeated metrics tell anything.
    runs = itertools.groupby(_decode(data).split("\n"))
    kept = (line for text, run in runs for line in itertools.islice(run, _MOST_REPEATS if "oss" in text else 1))
    texts = _strip_margin([text.rstrip("\r") for text in kept])
    lines = _unwrap([Line(text) for text in texts])
    lines = _strip_prefixes([part for line in lines for part in _unflatten(line)])
    lines = _unwrap(lines)  # again, since a scheduler can add its prefixes to what a terminal has wrapped
    lines = [part for line in lines for part in _split_off_bars(line)]
    _strip_prefixes([line for line in lines if not line.is_bar])
    return _unbox(lines)
