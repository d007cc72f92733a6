"""Small pieces of language that the rules share."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence

from packaging.version import InvalidVersion, Version

from zerowatch._recording.format import Facts

UNITS = (("GiB", 1 << 30), ("MiB", 1 << 20), ("KiB", 1 << 10))


def rank_list(ranks: Iterable[int]) -> str:
    """Such as "rank 3" or "ranks 0-5,7"."""
    ordered = sorted(set(ranks))
    spans: list[list[int]] = []
    for rank in ordered:
        if spans and spans[-1][1] == rank - 1:
            spans[-1][1] = rank
        else:
            spans.append([rank, rank])
    text = ",".join(str(low) if low == high else f"{low}-{high}" for low, high in spans)
    return f"rank {text}" if len(ordered) == 1 else f"ranks {text}"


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


def at(site: Facts) -> str:
    """Such as " at train.py:12", to end a clause with. Empty if no line of the user's is known."""
    frames = site["frames"]
    return f" at {os.path.basename(frames[0]['file'])}:{frames[0]['line']}" if frames else ""


def is_before(versions: Mapping[str, str], library: str, release: str) -> bool:
    """False if the library's version is not known."""
    try:
        return Version(versions[library]).release < Version(release).release
    except (KeyError, InvalidVersion):
        return False


def upgrade(versions: Mapping[str, str], library: str, release: str) -> list[str]:
    """The advice, in a list, or an empty list if that release is already installed."""
    return (
        [f"upgrade {library} {versions[library]} to {release} or later"]
        if is_before(versions, library, release)
        else []
    )


def either(options: Sequence[str]) -> str:
    return "; or ".join(options)
