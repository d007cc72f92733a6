"""Call sites: which of a stack's frames are the user's, and which library calls lie beneath them."""

from __future__ import annotations

import functools
import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from zerowatch._format import tables
from zerowatch._format.frames import own_package
from zerowatch._format.layout import LIBRARIES
from zerowatch._format.parts import Block, CallSite, Frame
from zerowatch._record.storage.recorder import Recorder
from zerowatch._record.tracking.sources import blocks_around, settings_behind

# These count as libraries even when installed from a checkout.
_FRAMEWORKS = ("llamafactory", "swift", "lightning", "pytorch_lightning", "axolotl", "openrlhf", "unsloth")
_LIBRARIES = frozenset({*LIBRARIES, *_FRAMEWORKS, "bitsandbytes", "flash_attn", "liger_kernel", "ray", "zerowatch"})
_STANDARD = os.path.dirname(os.__file__) + os.sep
_PLUMBING = re.compile(
    r"(zerowatch|python)\b|torch\.(nn|utils|autograd|overrides|_)|deepspeed\.(utils|comm)|trl\.extras"
)
_INSTALLED = re.compile(r"[/\\](?:site|dist)-packages[/\\](.*?)(\.py)?$")
_MOST_SITES = 4096
_DEEPEST = 200


@functools.lru_cache(maxsize=4096)
def _is_installed(file: str, module: str) -> bool:
    """Whether an installer put it in its folder on the path, as `pip install --target`, Nix and Bazel do."""
    levels = module.count(".") + 1 + file.endswith("__init__.py")
    folder = file.rsplit(os.sep, levels)[0]
    # The import system's own listing, because the folder may be on storage that has stopped answering.
    listing = getattr(sys.path_importer_cache.get(folder), "_path_cache", ())
    installed = {name.partition("-")[0].lower() for name in listing if name.endswith(".dist-info")}
    if folder == sys.path[0]:  # the script's own, where the user's modules lie among them
        return module.partition(".")[0].lower() in installed
    return bool(installed) and module != "__main__"


def library_of_file(file: str, module: str) -> str | None:
    """The dotted module of a library's file ("python" for the standard library), or None for the user's own."""
    if module.partition(".")[0] in _LIBRARIES:
        return module
    if installed := _INSTALLED.search(file):
        return installed[1].replace(os.sep, ".")
    if _is_installed(file, module) and not file.startswith(_STANDARD):
        return module
    is_entry_script = module == "__main__" and os.path.dirname(file) == os.path.dirname(sys.executable)
    return "python" if file.startswith((_STANDARD, "<frozen")) or is_entry_script else None


def library_of(frame: FrameType) -> str | None:
    module = str(frame.f_globals.get("__name__"))
    if module == "__main__" and str(frame.f_globals.get("__package__")).startswith("zerowatch."):
        return "zerowatch"
    return library_of_file(frame.f_code.co_filename, module)


def describe_frame(frame: FrameType, line: int | None) -> Frame:
    code = frame.f_code
    described = Frame(file=code.co_filename, line=line or 0, function=code.co_name)
    if library := library_of(frame):
        described.library = library
        described.name = getattr(code, "co_qualname", code.co_name)
    return described


def outward(frame: FrameType | None) -> Iterator[FrameType]:
    for _ in range(_DEEPEST):
        if frame is None:
            return
        yield frame
        frame = frame.f_back


def _with_source(frame: Frame) -> Frame:
    return Frame(
        file=frame.file,
        line=frame.line,
        function=frame.function,
        library=frame.library,
        name=frame.name,
        # Loops and rank tests tell "ran out of data" from "only this rank made the call".
        blocks=[Block(block.kind, block.first) for block in blocks_around(frame.file, frame.line)],
        settings=settings_behind(frame.file, frame.line) if frame.library else [],
    )


def describe_site(stack: Iterable[Frame]) -> CallSite:
    """`stack` runs from the inside out."""
    frames = list(stack)
    package = own_package(frames)
    own: list[Frame] = []
    beneath: list[str] = []
    for frame in frames:
        if frame.package == package:
            own.append(frame)
        elif not own and not _PLUMBING.match(frame.library) and "<locals>" not in frame.name:
            beneath.append(f"{frame.package} {frame.name}")
    return CallSite(frames=[_with_source(frame) for frame in own[:12]], through=list(dict.fromkeys(beneath))[:16])


class Sites:
    """Gives each distinct stack a number, and describes it once. 0 stands for "not recorded"."""

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._numbers: dict[int, int] = {}
        self._code_in_use: dict[int, CodeType] = {}  # so that no other code object can take one of these ids
        self.described = {0: CallSite(frames=[], through=[])}

    def __getitem__(self, number: int) -> CallSite:
        return self.described[number]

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
        number = next((number for number, known in self.described.items() if number and known == site), None)
        if number is None:
            number = len(self.described)
            self.described[number] = site
            self._recorder.define("names", tables.Site(id=number, frames=site.frames, through=site.through))
        self._numbers[key] = number
        return number
