"""The job's source files: their lines, and the loops and tests around a line."""

from __future__ import annotations

import ast
import functools
import linecache
import re
import threading
from collections import Counter
from pathlib import Path
from typing import NamedTuple

from zerowatch._format.parts import BlockKind
from zerowatch._interruptions import raise_if_interruption
from zerowatch._record.storage.mounts import is_local

_LARGEST = 300_000
_PATIENCE_SECONDS = 1
# The rank of a process, and not that of an adapter or a matrix.
_RANK_NAME = re.compile(
    r"_?((is|get|my|this|current|cur|self|only|log)_)*"
    r"((local|global|node|world|group|proc|process|dist|ddp|dp|tp|pp|sp|\w+_parallel|gpu|worker|machine)_)*"
    r"rank(_?(\d+|zero|id|idx|index))?(_only)?"
    r"|\w*(main_process|process_zero|process_index|global_zero|is_master|is_main|should_save)\w*|slurm_procid",
    re.IGNORECASE,
)
_SETUP_TEST = re.compile(r"is_initialized|is_available|world_size|num_processes|distributed$", re.IGNORECASE)
_SETTING = re.compile(r"(?:(?:args|cfg|peft_config)\.|getattr\(\w*(?:args|peft_config), ['\"])([a-z]\w*)\b(?!\()")
_SETTINGS_OWNER = re.compile(r"(args|cfg|config|hparams)$")
_MAY_BE_A_RANK = re.compile(r"gpu|device|master|chief|leader|main|primary|node|worker", re.IGNORECASE)
_DEEPEST_TEST = 12
_slow_reader: threading.Thread | None = None


class Block(NamedTuple):
    kind: BlockKind
    first: int
    last: int
    settings: list[str]  # those that its test reads


def _read_from_shared_storage(file: str) -> list[str]:
    """On a thread, so that storage which has stopped answering costs one short wait."""
    global _slow_reader
    if _slow_reader is not None and _slow_reader.is_alive():
        return []
    lines: list[str] = []
    _slow_reader = threading.Thread(
        target=lambda: lines.extend(linecache.getlines(file)), name="zerowatch-source", daemon=True
    )
    try:
        _slow_reader.start()
    except RuntimeError as error:  # Python 3.12 starts none at exit
        raise_if_interruption(error)
        return []
    _slow_reader.join(_PATIENCE_SECONDS)
    return lines[:]


@functools.lru_cache(maxsize=256)
def _lines(file: str) -> list[str]:
    if file.startswith("<") or is_local(Path(file)):
        return linecache.getlines(file)
    return _read_from_shared_storage(file)


def source_line(file: str, number: int) -> str:
    lines = _lines(file)
    return lines[number - 1] if 0 < number <= len(lines) else ""


def _without_escapes(source: str) -> str:
    """Parsing an invalid escape warns, and changing the filters would make the job's old warnings show again."""
    return re.sub(r"\\(.)", lambda match: match[0] if match[1] in "\\'\"" else f"_{match[1]}", source)


def parse(source: str) -> ast.Module:
    return ast.parse(_without_escapes(source))


def _is_about_setup(test: ast.expr) -> bool:
    """Such as `dist.is_initialized()` or `world_size > 1`, which every rank answers alike."""
    if isinstance(test, ast.BoolOp):
        return all(map(_is_about_setup, test.values))
    if isinstance(test, ast.Compare):
        return _is_about_setup(test.left) and all(isinstance(other, ast.Constant) for other in test.comparators)
    asked = test.func if isinstance(test, ast.Call) else test
    return isinstance(asked, ast.Attribute | ast.Name) and bool(_SETUP_TEST.search(ast.unparse(asked)))


def _is_about_rank(test: ast.expr) -> bool:
    text = re.sub(r"(?i)(lora|adapter|peft)\w*\.rank\b", "", ast.unparse(test))
    return any(_RANK_NAME.fullmatch(word) for word in re.findall(r"\w+", text))


def _values_of_names(tree: ast.AST) -> dict[str, ast.expr]:
    """For each name that the file binds just once, what it is computed from."""
    bindings: Counter[str] = Counter()
    values: dict[str, ast.expr] = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.arg):
            bindings[node.arg] += 1
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            bindings[node.id] += 1
        elif isinstance(node, ast.Assign) and isinstance(node.targets[0], ast.Name):
            values[node.targets[0].id] = node.value
        elif isinstance(node, ast.For) and isinstance(node.iter, ast.Call) and ast.unparse(node.iter.func) == "range":
            values[ast.unparse(node.target)] = ast.Tuple(node.iter.args, ast.Load())
    return {name: value for name, value in values.items() if bindings[name] == 1}


def _reads_only_settings(node: ast.expr, values: dict[str, ast.expr], depth: int = 0) -> bool:
    """Such as `lora_rank > 0` or `epoch % args.save_every == 0`."""
    if isinstance(node, ast.Constant) or _is_about_setup(node):
        return True
    if depth > _DEEPEST_TEST:
        return False
    if isinstance(node, ast.Attribute):
        is_setting = _SETTINGS_OWNER.search(ast.unparse(node.value)) and not _MAY_BE_A_RANK.search(node.attr)
        return bool(is_setting) and not _is_about_rank(node)
    if isinstance(node, ast.Name):
        return node.id in values and _reads_only_settings(values[node.id], values, depth + 4)
    if not isinstance(node, ast.BoolOp | ast.Compare | ast.BinOp | ast.UnaryOp | ast.Tuple):
        return False
    parts = (part for part in ast.iter_child_nodes(node) if isinstance(part, ast.expr))
    return all(_reads_only_settings(part, values, depth + 1) for part in parts)


def _block(node: ast.AST, parent: ast.AST, values: dict[str, ast.expr]) -> Block | None:
    if isinstance(node, ast.For | ast.While):
        return Block("loop", node.lineno, node.end_lineno or 0, [])
    if not isinstance(node, ast.If | ast.IfExp) or _is_about_setup(node.test):
        return None
    if not _is_about_rank(node.test):
        kind: BlockKind = "setting-test" if _reads_only_settings(node.test, values) else "test"
        return Block(kind, node.lineno, node.end_lineno or 0, _SETTING.findall(ast.unparse(node.test)))
    # `if rank != 0: return` governs all that follows it.
    is_guard = isinstance(node, ast.If) and isinstance(node.body[-1], ast.Return | ast.Continue)
    last = getattr(parent if is_guard else node, "end_lineno", None) or node.end_lineno or 0
    return Block("rank-test", node.lineno, last, [])


@functools.lru_cache(maxsize=64)
def _blocks(file: str) -> list[Block]:
    source = "".join(_lines(file))
    if len(source) > _LARGEST:
        return []
    try:
        tree = parse(source)
    except (SyntaxError, ValueError, RecursionError) as error:
        raise_if_interruption(error)
        return []
    values = _values_of_names(tree)
    found = (_block(node, parent, values) for parent in ast.walk(tree) for node in ast.iter_child_nodes(parent))
    return [block for block in found if block]


def blocks_around(file: str, line: int) -> list[Block]:
    """From the outside in."""
    return [block for block in _blocks(file) if block.first <= line <= block.last]


def settings_behind(file: str, line: int) -> list[str]:
    """The settings that a framework reads on this line, or in the nearest test around it that reads any."""
    tested = next((block.settings for block in reversed(blocks_around(file, line)) if block.settings), [])
    return list(dict.fromkeys([*tested, *_SETTING.findall(source_line(file, line))]))[:6]
