"""How a typed record becomes the JSON of a line, and back."""

from __future__ import annotations

import dataclasses
import functools
import types
import typing
from collections.abc import Callable
from typing import Any, ClassVar, TypeVar

R = TypeVar("R")
_Convert = Callable[[Any], Any]

# Options for a field's metadata. Without either, a field is left out of the JSON while it has its default.
ALWAYS_WRITTEN = {"written": True}
NEVER_WRITTEN = {"written": False}


class Line:
    """A record that is a whole line of a file."""

    KIND: ClassVar[str]


def _key(field: dataclasses.Field[Any]) -> str:
    return field.name.removesuffix("_")  # as in `class_`


@functools.cache
def _fields_to_write(record_type: Any) -> list[tuple[str, str, Any]]:
    """Each field's name, its key, and the value at which it is left out."""
    fields = []
    for field in dataclasses.fields(record_type):
        default = field.default if field.default_factory is dataclasses.MISSING else field.default_factory()
        if field.metadata == ALWAYS_WRITTEN:
            default = dataclasses.MISSING
        if field.metadata != NEVER_WRITTEN:
            fields.append((field.name, _key(field), default))
    return fields


def to_json(record: Any) -> Any:
    """One level only: the JSON encoder calls this again for each record inside. Anything else becomes its text."""
    if not dataclasses.is_dataclass(record) or isinstance(record, type):
        return str(record)
    values = vars(record)
    fields = _fields_to_write(type(record))
    return {key: values[name] for name, key, default in fields if values[name] != default}


def _record_converter(record_type: Any) -> _Convert:
    hints = typing.get_type_hints(record_type)
    fields = [(field.name, _key(field), _converter(hints[field.name])) for field in dataclasses.fields(record_type)]

    def convert(data: dict[str, Any]) -> Any:
        values = {}
        for name, key, inner in fields:
            if key in data:
                values[name] = data[key] if inner is None else inner(data[key])
        return record_type(**values)

    return convert


@functools.cache
def _converter(annotation: Any) -> _Convert | None:
    """None where JSON's own value is already of that type."""
    if dataclasses.is_dataclass(annotation):
        return _record_converter(annotation)
    if hasattr(annotation, "_fields"):  # a NamedTuple, which JSON holds as a list
        return typing.cast(_Convert, annotation._make)
    origin = typing.get_origin(annotation)
    arguments = [argument for argument in typing.get_args(annotation) if argument is not type(None)]
    inner = _converter(arguments[-1]) if origin in (list, dict, types.UnionType) else None
    if inner is None:
        return None
    if origin is list:
        return lambda items: [inner(item) for item in items]
    if origin is dict:
        return lambda items: {key: inner(item) for key, item in items.items()}
    return lambda value: None if value is None else inner(value)


def from_json(record_type: type[R], data: dict[str, Any]) -> R:
    """Unknown keys are passed over. It raises TypeError if a field with no default is absent."""
    convert = _converter(typing.cast(Any, record_type))
    assert convert is not None
    return typing.cast(R, convert(data))
