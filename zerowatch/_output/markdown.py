"""Text from a job appears in Markdown only inside code blocks, where it is inert."""

from __future__ import annotations

import re
from collections.abc import Iterable

from zerowatch._console import printable


def code_block(lines: Iterable[str]) -> str:
    text = "\n".join(printable(line).rstrip() for line in lines)
    fence = "`" * max([3, *(len(ticks) + 1 for ticks in re.findall("`+", text))])
    return f"{fence}text\n{text}\n{fence}"
