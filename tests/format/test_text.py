"""Sharing goes by what each text field is declared to be, so none may be left as a bare `str`."""

import dataclasses
import importlib
import pkgutil
import types
import typing
from typing import Annotated, Any, Literal

import pytest

from zerowatch import _format
from zerowatch._format.text import Code, Text


def is_record(kind):
    return isinstance(kind, type) and (dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"))


def is_declared(annotation):
    origin = typing.get_origin(annotation)
    arguments = typing.get_args(annotation)
    if origin is Annotated:
        return isinstance(arguments[1], Text)
    if origin in (list, tuple, dict, typing.Union, types.UnionType):
        return all(map(is_declared, arguments))
    return origin is Literal or annotation in (..., int, float, bool, type(None)) or is_record(annotation)


def undeclared_fields(record):
    hints = typing.get_type_hints(record, include_extras=True)
    return [f"{record.__name__}.{name}" for name, hint in hints.items() if name != "KIND" and not is_declared(hint)]


def test_every_text_field_is_declared_as_code_or_as_private():
    names = [module.name for module in pkgutil.iter_modules(_format.__path__)]
    names.remove("rehearsal")  # it never reaches a recording
    modules = [importlib.import_module(f"{_format.__name__}.{name}") for name in names]
    records = {kind for module in modules for kind in vars(module).values() if is_record(kind)}
    assert len(records) > 90
    undeclared = sorted(field for record in records for field in undeclared_fields(record))
    assert undeclared == [], "declare these with a type from zerowatch/_format/text.py"


@pytest.mark.parametrize("hint", [str, str | None, list[str], dict[str, int], dict[Code, list[str]], Any, dict])
def test_an_undeclared_field_is_noticed(hint):
    assert undeclared_fields(dataclasses.make_dataclass("New", [("label", hint), ("name", Code)])) == ["New.label"]
