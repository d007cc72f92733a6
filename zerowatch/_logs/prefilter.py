"""Picks out the parts of a large log that are worth parsing, in one fast pass and bounded memory.

Kept are the beginning, the end, and the blocks around the first and last few places of each anchor: a text that
every message of some symptom contains.
"""

from __future__ import annotations

import functools
from collections import defaultdict, deque
from collections.abc import Iterable

import numpy as np
import numpy.typing as npt

from zerowatch._known.symptoms import SYMPTOMS

_HEAD_BLOCKS, _TAIL_BLOCKS = 8, 24  # so a log of up to 2 MB is parsed whole
_FIRST_OF_EACH = 3
_LAST_OF_EACH = 3
_SPARE_BLOCKS = 64  # for a failure that hundreds of ranks all print
_MOST_LINES = 150_000  # in one stretch, since parsing takes memory by the line
_IGNORED = b" \t\r\n>\0"  # wrapping and quoting add these
_GENERAL = ("Traceback(mostrecent", "DeepSpeedversion:", "DeepSpeedinfo:version", "Transformersversion:")
_BAD_METRICS = ("'grad_norm':nan", "'grad_norm':'nan'", "'loss':0.0,'grad_norm'", "'loss':0.0,'learning_rate'")
_ROUTINE = ("Invalidatetracecache@step", "Skippingstep.Attemptedlossscale:", *_GENERAL[1:], *_BAD_METRICS)
_MIX = np.uint64(0x9E3779B97F4A7C15)
_TABLE_BITS = 18


class _Anchors:
    """Any text of 15 bytes or more covers one aligned 8-byte word, so one table look-up a word finds them all."""

    def __init__(self) -> None:
        signatures = (signature for symptom in SYMPTOMS.values() for signature in symptom.signatures)
        texts = {*_GENERAL, *_BAD_METRICS, *(signature.anchor for signature in signatures if not signature.at_an_end)}
        anchors = {text.encode().translate(None, _IGNORED) for text in texts}
        self._short = [anchor for anchor in anchors if len(anchor) < 15]
        self._by_word: dict[int, list[bytes]] = defaultdict(list)
        for anchor in anchors - set(self._short):
            for offset in range(8):
                self._by_word[int.from_bytes(anchor[offset : offset + 8], "little")].append(anchor)
        self._table = np.zeros(1 << _TABLE_BITS, bool)
        self._table[self._slots(np.array(list(self._by_word), np.uint64))] = True

    @staticmethod
    def _slots(words: npt.NDArray[np.uint64]) -> npt.NDArray[np.int64]:
        return (words * _MIX >> np.uint64(64 - _TABLE_BITS)).view(np.int64)

    def found_in(self, text: bytes) -> list[bytes]:
        words = np.frombuffer(text, "<u8", len(text) // 8)
        suspects = {
            anchor
            for word in set(words[self._table.take(self._slots(words))].tolist())
            for anchor in self._by_word.get(word, ())
        }
        return [anchor for anchor in (*suspects, *self._short) if anchor in text]


@functools.cache
def _anchors() -> _Anchors:
    return _Anchors()


def prefilter(blocks: Iterable[bytes]) -> tuple[list[bytes], bool]:
    """The stretches to parse, in order, and whether some repeats of a failure were passed over."""
    kept: dict[int, bytes] = {}
    tail: deque[tuple[int, bytes]] = deque(maxlen=_TAIL_BLOCKS)
    counts: dict[bytes, int] = defaultdict(int)
    latest: dict[bytes, deque[dict[int, bytes]]] = defaultdict(lambda: deque(maxlen=_LAST_OF_EACH))
    awaiting: list[dict[int, bytes]] = []
    spare = _SPARE_BLOCKS
    carry = b""
    passed_over = False
    for number, block in enumerate(blocks):
        for stretch in awaiting:
            stretch[number] = block
        awaiting = []
        tail.append((number, block))
        if number < _HEAD_BLOCKS:
            kept[number] = block
            continue
        text = carry + block.translate(None, _IGNORED)
        carry = text[-128:]
        for anchor in _anchors().found_in(text):
            counts[anchor] += 1
            is_failure = anchor.decode() not in (*_ROUTINE, _GENERAL[0])
            around = dict([tail[-2], tail[-1]])
            if counts[anchor] <= _FIRST_OF_EACH or (is_failure and spare > 0):
                spare -= len(around.keys() - kept.keys()) or 1
                kept.update(around)
                awaiting.append(kept)
            else:
                passed_over |= is_failure
                latest[anchor].append(around)
                awaiting.append(around)
    for stretch in (dict(tail), *(stretch for stretches in latest.values() for stretch in stretches)):
        kept.update(stretch)
    return _join_neighbours(kept), passed_over


def _join_neighbours(blocks: dict[int, bytes]) -> list[bytes]:
    stretches: list[list[bytes]] = []
    lines = 0
    for number in sorted(blocks):
        if number - 1 not in blocks or lines > _MOST_LINES:
            stretches.append([])
            lines = 0
        stretches[-1].append(blocks[number])
        lines += blocks[number].count(b"\n")
    return [b"".join(stretch) for stretch in stretches]
