"""Walks a record's JSON beside its type, and keeps only what the type declares."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal

from zerowatch._format import header, notes, tables
from zerowatch._format.record import Line
from zerowatch._format.text import Text

# Gets a private value and the fields beside it, and returns what is published in its place.
Rewrite = Callable[[Text, Any, Mapping[str, Any]], Any]
_Walk = Callable[[Any, Mapping[str, Any], Rewrite], Any]

LINES: dict[str, type[Line]] = {
    kind.KIND: kind
    for module in (header, notes, tables)
    for kind in vars(module).values()
    if isinstance(kind, type) and issubclass(kind, Line) and "KIND" in vars(kind)
}


def _fields(record_type: Any) -> dict[str, Any]:
    """Each key of its JSON, and the type."""
    hints = typing.get_type_hints(record_type, include_extras=True)
    return {name.removesuffix("_"): hint for name, hint in hints.items() if name != "KIND"}


def _is_record(hint: Any) -> bool:
    return dataclasses.is_dataclass(hint) or hasattr(hint, "_fields")


def _declared_text(hint: Any) -> Text | None:
    marks = typing.get_args(hint)[1:] if typing.get_origin(hint) is Annotated else ()
    return next((mark for mark in marks if isinstance(mark, Text)), None)


def _walk_record(record_type: Any) -> _Walk:
    walks = {key: _walker(hint) for key, hint in _fields(record_type).items()}

    def walk_object(data: Any, _: Mapping[str, Any], rewrite: Rewrite) -> Any:
        if not isinstance(data, dict):
            return None
        return {key: walks[key](value, data, rewrite) for key, value in data.items() if key in walks}

    def walk_tuple(data: Any, beside: Mapping[str, Any], rewrite: Rewrite) -> Any:
        if not isinstance(data, list):
            return None
        return [walk(value, beside, rewrite) for walk, value in zip(walks.values(), data, strict=False)]

    return walk_object if dataclasses.is_dataclass(record_type) else walk_tuple


def _walk_list(item_type: Any) -> _Walk:
    walk_item = _walker(item_type)

    def walk(items: Any, beside: Mapping[str, Any], rewrite: Rewrite) -> Any:
        if not isinstance(items, list):
            return None
        return [walk_item(item, beside, rewrite) for item in items]

    return walk


def _walk_dict(key_type: Any, value_type: Any) -> _Walk:
    walk_key = _walker(key_type)
    walk_value = _walker(value_type)

    def walk(items: Any, beside: Mapping[str, Any], rewrite: Rewrite) -> Any:
        if not isinstance(items, dict):
            return None
        kept = {}
        for key, value in items.items():
            shared_key = walk_key(key, beside, rewrite)
            if shared_key or shared_key == key:
                kept[shared_key] = walk_value(value, beside, rewrite)
        return kept

    return walk


def _walk_text(text: Text, hint: Any) -> _Walk:
    base = typing.get_args(hint)[0]
    expected = (str, int, float) if base is Any else typing.get_origin(base) or base

    def walk(value: Any, beside: Mapping[str, Any], rewrite: Rewrite) -> Any:
        if not isinstance(value, expected):
            return None
        if text is Text.PRIVATE:
            return ""
        return value if text is Text.CODE else rewrite(text, value, beside)

    return walk


@functools.cache
def _walker(hint: Any) -> _Walk:
    """A value that is not of its declared type becomes None: the writer turns any strange object into its text."""
    origin = typing.get_origin(hint)
    arguments = typing.get_args(hint)
    if text := _declared_text(hint):
        return _walk_text(text, hint)
    if _is_record(hint):
        return _walk_record(hint)
    if origin is list:
        return _walk_list(*arguments)
    if origin is dict:
        return _walk_dict(*arguments)
    if origin is Literal:
        return lambda value, *_: value if value in arguments else None
    if origin in (typing.Union, types.UnionType):
        first = next(argument for argument in arguments if argument is not types.NoneType)
        if _declared_text(first) is Text.PRIVATE:
            return lambda *_: None
        return _walker(first)
    if hint in (int, float, bool):
        return lambda value, *_: value if isinstance(value, int | float) else None
    return lambda *_: "" if hint is str else None


def declared_part(record_type: type, data: Any, rewrite: Rewrite) -> Any:
    return _walker(record_type)(data, {}, rewrite)


@functools.cache
def has_private_text(hint: Any) -> bool:
    if text := _declared_text(hint):
        return text is not Text.CODE
    inner = _fields(hint).values() if _is_record(hint) else typing.get_args(hint)
    return any(map(has_private_text, inner))
