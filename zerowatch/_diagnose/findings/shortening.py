"""Shortens an error's text by leaving out prose. Its sizes, names, keys and files stay."""

from __future__ import annotations

import re

_LONGEST_WHOLE = 240
_HEAD = 170
_TAIL = 40
_LONGEST = 520
_LONGEST_WORD = 160
_FACT = re.compile(r"[\d'\"`/\[]|\w[._]\w")


def _shorten_word(word: str) -> str:
    """The end of a long path names the file."""
    return word if len(word) <= _LONGEST_WORD else f"{word[:40]}...{word[43 - _LONGEST_WORD :]}"


def _within(words: list[str], places: range, length: int) -> set[int]:
    kept = set()
    for place in places:
        length -= len(words[place]) + 1
        if length < 0:
            break
        kept.add(place)
    return kept


def shorten(text: str) -> str:
    text = " ".join(text.split())
    if len(text) <= _LONGEST_WHOLE:
        return text
    words = [_shorten_word(word) for word in text.split()]
    kept = {0} | _within(words, range(len(words)), _HEAD) | _within(words, range(len(words))[::-1], _TAIL)
    room = _LONGEST - sum(len(words[place]) + 1 for place in kept)
    for place, word in enumerate(words):
        if place in kept or not _FACT.search(word) or word.lstrip("(").startswith("http"):
            continue
        # The word before a fact says what it is, and the one after a number gives its unit.
        wanted = {place - 1, place, min(place + 1, len(words) - 1) if word[-1].isdigit() else place} - kept
        room -= sum(len(words[each]) + 3 for each in wanted)
        if room < 0:
            break
        kept |= wanted
    parts = []
    for place, word in enumerate(words):
        if place in kept:
            parts.append(word)
        elif place - 1 in kept:
            parts.append("...")
    return " ".join(parts)
