"""Call sites: which of a stack's frames are the user's, and which library calls lie beneath them."""

from __future__ import annotations

import ast
import functools
import linecache
import os
import re
import sys
from collections.abc import Iterable, Iterator
from types import CodeType, FrameType

from zerowatch._capture.recorder import Recorder
from zerowatch._recording.format import LIBRARIES, Facts

# These count as libraries even when installed from a checkout.
_LIBRARIES = frozenset({*LIBRARIES, "ray", "zerowatch"})
_STANDARD = os.path.dirname(os.__file__) + os.sep
_PLUMBING = re.compile(r"(zerowatch|python)\b|torch\.(nn|utils|autograd|_)|deepspeed\.(utils|comm)|trl\.extras")
_RANK_TEST = re.compile(r"rank|main_process|process_zero|process_index|is_master|is_main|should_save", re.IGNORECASE)
_SETUP_TEST = re.compile(r"is_initialized|is_available|world_size|num_processes|distributed$", re.IGNORECASE)
_MOST_SITES, _DEEPEST, _LARGEST_SOURCE = 4096, 200, 300_000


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


@functools.lru_cache(maxsize=64)
def _blocks_of(file: str) -> list[tuple[str, int, int]]:
    source = "".join(linecache.getlines(file))
    try:
        tree = ast.parse(source if len(source) < _LARGEST_SOURCE else "")
    except (SyntaxError, ValueError, RecursionError):
        return []
    return [
        block for parent in ast.walk(tree) for node in ast.iter_child_nodes(parent) if (block := _block(node, parent))
    ]


def _is_about_setup(test: ast.expr) -> bool:
    """Such as `dist.is_initialized()` or `world_size > 1`, which every rank answers alike."""
    if isinstance(test, ast.BoolOp):
        return all(map(_is_about_setup, test.values))
    if isinstance(test, ast.Compare):
        return _is_about_setup(test.left) and all(isinstance(other, ast.Constant) for other in test.comparators)
    asked = test.func if isinstance(test, ast.Call) else test
    return isinstance(asked, ast.Attribute | ast.Name) and bool(_SETUP_TEST.search(ast.unparse(asked)))


def _block(node: ast.AST, parent: ast.AST) -> tuple[str, int, int] | None:
    if isinstance(node, ast.For | ast.While):
        return "loop", node.lineno, node.end_lineno or 0
    if not isinstance(node, ast.If | ast.IfExp):
        return None
    if not _RANK_TEST.search(ast.unparse(node.test)):
        return None if _is_about_setup(node.test) else ("test", node.lineno, node.end_lineno or 0)
    # `if rank != 0: return` governs all that follows it.
    is_guard = isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return | ast.Continue)
    return "rank-test", node.lineno, getattr(parent if is_guard else node, "end_lineno", None) or node.end_lineno or 0


def describe_site(frames: Iterable[Facts]) -> Facts:
    """The user's frames, and the library calls beneath the innermost of them. Both run from the inside out."""
    user: list[Facts] = []
    beneath: list[str] = []
    for frame in frames:
        if "library" not in frame:
            # Loops and rank tests tell "ran out of data" from "only this rank made the call".
            blocks = [[kind, start] for kind, start, end in _blocks_of(frame["file"]) if start <= frame["line"] <= end]
            user.append({**frame, "blocks": blocks} if blocks else frame)
        elif not user and not _PLUMBING.match(frame["library"]) and "<locals>" not in frame["name"]:
            beneath.append(f"{frame['library'].partition('.')[0]} {frame['name']}")
    return {"frames": user[:12], "through": list(dict.fromkeys(beneath))[:16]}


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
