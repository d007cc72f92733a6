"""The operation at which a frame stands, read from its source: its name, and the names of its operands."""

from __future__ import annotations

import ast
import dis
import itertools
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any

from zerowatch._interruptions import tolerating
from zerowatch._record.tracking.sources import parse, source_line

_MOST_LINES = 40
_VIEWS = ("t", "transpose", "permute", "view", "reshape", "contiguous", "detach", "squeeze", "unsqueeze", "flatten")


@dataclass
class Operation:
    source: str
    name: str = ""
    operands: list[str] = field(default_factory=list)


def _operand(node: ast.expr) -> ast.expr:
    """A view has the dtype and the device of its base."""
    while True:
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute) and node.func.attr in _VIEWS:
            node = node.func.value
        elif isinstance(node, ast.Starred) or (isinstance(node, ast.Subscript) and not _is_item(node)):
            node = node.value
        else:
            return node


def _is_item(node: ast.Subscript) -> bool:
    return ast.unparse(node.slice).lstrip("-").isdecimal()


def _is_name(node: ast.expr) -> bool:
    while isinstance(node, ast.Attribute | ast.Subscript):
        node = node.value
    return isinstance(node, ast.Name)


def _parts(node: ast.AST) -> tuple[str, list[ast.expr]]:
    match node:
        case ast.Expr(value):
            return _parts(value)
        case ast.Call(ast.Attribute(receiver, name), arguments, keywords):
            return name, [receiver, *arguments, *(keyword.value for keyword in keywords)]
        case ast.Call(ast.Name(name), arguments, keywords):
            return name, [*arguments, *(keyword.value for keyword in keywords)]
        case ast.BinOp(left, operator, right):
            return type(operator).__name__, [left, right]
        case ast.AugAssign(target, operator, value):
            return f"InPlace{type(operator).__name__}", [target, value]
        case ast.Subscript(value, index):
            return "Subscript", [value, index]
        case ast.Attribute(value, name):
            return f".{name}", [value]
    return "", []


def operation_at(entry: TracebackType) -> Operation:
    code = entry.tb_frame.f_code
    line = source_line(code.co_filename, entry.tb_lineno or 0)
    positions = code.co_positions() if hasattr(code, "co_positions") else iter(())
    position: Any = next(itertools.islice(positions, max(0, entry.tb_lasti // 2), None), (None,))
    if None in position or position[1] - position[0] > _MOST_LINES:
        return Operation(line)
    first, last, start, end = position
    lines = [source_line(code.co_filename, number).encode() for number in range(first, last + 1)]
    lines[-1] = lines[-1][:end]
    lines[0] = lines[0][start:]
    source = b"".join(lines).decode(errors="replace")
    operation = Operation(f"{line} {source}")
    for text in (f"({source})", source):
        with tolerating(SyntaxError, ValueError, RecursionError, IndexError):
            operation.name, operands = _parts(parse(text).body[0])
            operation.operands = [ast.unparse(node) for node in map(_operand, operands) if _is_name(node)]
            break
    is_assigned_to = code.co_code[entry.tb_lasti] == dis.opmap["STORE_SUBSCR"]  # its position leaves the value out
    if operation.name and not is_assigned_to:
        operation.source = source
    return operation
