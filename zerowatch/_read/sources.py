"""The user's source files, where they are still the ones that the job ran. A recording has only their hashes."""

from __future__ import annotations

import contextlib
import importlib.util

from zerowatch._read.run import Run
from zerowatch._sharing.credentials import without_credentials
from zerowatch._source import read_source

_LONGEST_LINE = 200


class Sources:
    def __init__(self, digests: dict[str, str]) -> None:
        self._digests = digests
        self._lines: dict[str, list[str]] = {}
        self.changed: list[str] = []  # of those that were asked for

    @classmethod
    def of(cls, run: Run) -> Sources:
        return cls({file: digest for process in run.processes for file, digest in process.origin("source").items()})

    def _read(self, file: str) -> list[str]:
        source = read_source(file) if file in self._digests else None
        if source is None:
            return []
        if source.digest != self._digests[file]:
            self.changed.append(file)
            return []
        with contextlib.suppress(SyntaxError, ValueError):
            return importlib.util.decode_source(source.data).rstrip("\n").split("\n")
        return []

    def around(self, file: str, line: int, reach: int = 0) -> dict[int, str]:
        """By their numbers. Empty if the file is not here, or has changed."""
        if file not in self._lines:
            self._lines[file] = self._read(file)
        lines = self._lines[file]
        numbers = range(max(1, line - reach), min(len(lines), line + reach) + 1)
        return {number: without_credentials(lines[number - 1].expandtabs(4))[:_LONGEST_LINE] for number in numbers}
