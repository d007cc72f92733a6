"""Small pieces of language that the rules share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Sequence

from zerowatch._format.parts import CallSite

UNITS = (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10))


def rank_spans(ranks: Iterable[int]) -> str:
    """Such as "0-5,7"."""
    spans: list[list[int]] = []
    for rank in sorted(set(ranks)):
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    return ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)


def rank_list(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-5,7"."""
    distinct = set(ranks)
    return f"{'rank' if len(distinct) == 1 else 'ranks'} {rank_spans(distinct)}"


def some(names: Sequence[object], most: int = 3) -> str:
    shown = [str(name) for name in names[:most]]
    if len(names) > most:
        return f"{', '.join(shown)} and {len(names) - most} more"
    return f"{', '.join(shown[:-1])} and {shown[-1]}" if len(shown) > 1 else "".join(shown)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def amount(size: float) -> str:
    for unit, scale in UNITS:
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return f"{size:.0f} bytes"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def seconds_text(seconds: float) -> str:
    """Of a step, or a part of one."""
    return f"{seconds * 1000:.0f} ms" if seconds < 1 else f"{seconds:.1f} s"


def line_of(site: CallSite) -> str | None:
    """Such as "train.py:12". None if no line of the user's is known."""
    if not site.frames:
        return None
    return f"{os.path.basename(site.frames[0].file)}:{site.frames[0].line}"


def at(site: CallSite) -> str:
    """Such as " at train.py:12", to end a clause with."""
    line = line_of(site)
    return f" at {line}" if line else ""
