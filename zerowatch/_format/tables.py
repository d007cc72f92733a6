"""The journal's tables, which give meaning to the numbers in events and notes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from zerowatch._format.parts import CallSite, Ranges, TensorKind
from zerowatch._format.record import Line
from zerowatch._format.text import Code


class Row(Line):
    """Ranks share the objects that the reader makes of rows, so these must not be changed."""


@dataclass(kw_only=True)
class NumberedRow(Row):
    id: int


class ModuleEntry(NamedTuple):
    name: Code
    class_: Code


class StateEntry(NamedTuple):
    position: int  # of its module
    name: Code
    kind: TensorKind
    shape: list[int] | None
    dtype: Code
    deepspeed_id: int | None
    trainable: bool
    persistent: bool


@dataclass(kw_only=True)
class Model(NumberedRow):
    KIND = "model"
    first: int  # the root's module index; the others follow in `named_modules()` order
    modules: list[ModuleEntry]
    state: list[StateEntry]


class ParameterEntry(NamedTuple):
    name: Code
    shape: list[int] | None
    dtype: Code
    trainable: bool


@dataclass(kw_only=True)
class Parameters(NumberedRow):
    """A model's, in order, as they were before its engine was built."""

    KIND = "parameters"
    entries: list[ParameterEntry]


@dataclass(kw_only=True)
class Placement(NumberedRow):
    """Of the model whose `first` is this `id`."""

    KIND = "placement"
    device: Code | None  # the usual one
    others: dict[Code, Code]  # by row of the model's state


@dataclass(kw_only=True)
class Site(NumberedRow, CallSite):
    KIND = "site"


@dataclass(kw_only=True)
class Phase(NumberedRow):
    KIND = "phase"
    name: Code
    site: int
    grad: bool | None
    engine: int | None


@dataclass(kw_only=True)
class Group(Row):
    KIND = "group"
    lane: Code
    ranks: Ranges
    backend: Code
    timeout: float | None = None
    owner: Literal["default", "deepspeed"] | None = None


@dataclass(kw_only=True)
class Call(NumberedRow):
    KIND = "call"
    lane: Code  # empty if it is not compared across ranks
    operation: Code
    dtype: Code | None
    parameters: Ranges  # the weights that it carries
    site: int
    grad: bool | None
    key: int  # equal on every rank for the same call


@dataclass(kw_only=True)
class Pattern(NumberedRow):
    KIND = "pattern"
    codes: Code  # zlib, then base64


@dataclass(kw_only=True)
class Outline(NumberedRow):
    KIND = "outline"
    pieces: list[int]  # pattern, repeats, pattern, repeats...; a lost piece is minus its length
