"""Call sites: which of a stack's frames are the user's, and which library calls lie beneath them."""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from zerowatch._capture.recorder import Recorder
from zerowatch._capture.sources import blocks_around, settings_behind
from zerowatch._recording.format import LIBRARIES, Facts
from zerowatch._recording.frames import own_package, package_of

# These count as libraries even when installed from a checkout.
_LIBRARIES = frozenset({*LIBRARIES, "ray", "zerowatch"})
_STANDARD = os.path.dirname(os.__file__) + os.sep
_PLUMBING = re.compile(r"(zerowatch|python)\b|torch\.(nn|utils|autograd|_)|deepspeed\.(utils|comm)|trl\.extras")
_MOST_SITES, _DEEPEST = 4096, 200


def library_of(frame: FrameType) -> str | None:
    """The dotted module of a library's frame ("python" for the standard library), or None for the user's own."""
    file, module = frame.f_code.co_filename, str(frame.f_globals.get("__name__"))
    if module.partition(".")[0] in _LIBRARIES:
        return module
    if installed := re.search(r"[/\\](?:site|dist)-packages[/\\](.*?)(\.py)?$", file):
        return installed[1].replace(os.sep, ".")
    is_entry_script = module == "__main__" and os.path.dirname(file) == os.path.dirname(sys.executable)
    return "python" if file.startswith((_STANDARD, "<frozen")) or is_entry_script else None


def describe_frame(frame: FrameType, line: int | None) -> Facts:
    code = frame.f_code
    facts: Facts = {"file": code.co_filename, "line": line or 0, "function": code.co_name}
    if library := library_of(frame):
        facts.update(library=library, name=getattr(code, "co_qualname", code.co_name))
    return facts


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    for _ in range(_DEEPEST):
        if frame is None:
            return
        yield frame
        frame = frame.f_back


def _with_context(frame: Facts) -> Facts:
    described = dict(frame)
    # Loops and rank tests tell "ran out of data" from "only this rank made the call".
    if blocks := blocks_around(frame["file"], frame["line"]):
        described["blocks"] = [[block.kind, block.first] for block in blocks]
    if "library" in frame and (settings := settings_behind(frame["file"], frame["line"])):
        described["settings"] = settings
    return described


def describe_site(stack: Iterable[Facts]) -> Facts:
    """The job's own frames, and the library calls beneath the innermost of them. Both run from the inside out."""
    frames = list(stack)
    package = own_package(frames)
    own: list[Facts] = []
    beneath: list[str] = []
    for frame in frames:
        if package_of(frame) == package:
            own.append(frame)
        elif not own and not _PLUMBING.match(frame["library"]) and "<locals>" not in frame["name"]:
            beneath.append(f"{package_of(frame)} {frame['name']}")
    return {"frames": [_with_context(frame) for frame in own[:12]], "through": list(dict.fromkeys(beneath))[:16]}


class Sites:
    """Gives each distinct stack a number, and describes it once. 0 stands for "not recorded"."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._numbers: dict[int, int] = {}
        self._code_in_use: dict[int, CodeType] = {}  # so that no other code object can take one of these ids
        self.described: dict[int, Facts] = {}

    def here(self) -> int:
        start = sys._getframe(2)
        frame: FrameType | None = start
        positions = []
        while frame is not None:
            positions.append(id(frame.f_code) + (frame.f_lasti << 48))
            frame = frame.f_back
        key = hash(tuple(positions))
        return self._numbers.get(key) or self._learn(key, start)

    def _learn(self, key: int, start: FrameType) -> int:
        if len(self._numbers) >= _MOST_SITES:
            self._recorder.note_full("sites")
            return 0
        frames = list(outward(start))
        self._code_in_use.update((id(frame.f_code), frame.f_code) for frame in frames)
        site = describe_site(describe_frame(frame, frame.f_lineno) for frame in frames)
        number = next((number for number, known in self.described.items() if known == site), None)
        if number is None:
            number = len(self.described) + 1
            self.described[number] = site
            self._recorder.define("names", "site", {"id": number, **site})
        self._numbers[key] = number
        return number
