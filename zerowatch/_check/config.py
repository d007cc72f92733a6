"""One configuration: a file, or a part of one."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any, Literal

from zerowatch._check.parsing import Parsed
from zerowatch._diagnose.findings.finding import Frame, Site

Kind = Literal["deepspeed", "accelerate", "trainer"]


@dataclass
class Config:
    path: str
    kind: Kind
    values: dict[str, Any]
    file: Parsed | None = None
    within: tuple[str, ...] = ()  # the keys in that file under which it stands
    # A framework's file is asked by the names of transformers and TRL.
    implied: dict[str, Any] = field(default_factory=dict)
    own_names: dict[str, str] = field(default_factory=dict)

    def get(self, dotted: str, default: Any = None) -> Any:
        value: Any = self.implied[dotted] if dotted in self.implied else self.given(dotted)
        return default if value is None else value

    def given(self, dotted: str) -> Any:
        value: Any = self.values
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        return value

    def name(self, dotted: str) -> str:
        return self.own_names.get(dotted, dotted)

    def site(self, dotted: str) -> Site:
        name = self.name(dotted)
        return self.at(self.file.key_line([*self.within, *name.split(".")]) if self.file else 1, name)

    def at(self, line: int, label: str) -> Site:
        return Site(label, [Frame(self.path, line, "")])

    def part(self, key: str, kind: Kind, values: dict[str, Any]) -> Config:
        """The configuration that one of its keys holds, or names."""
        return Config(self.path, kind, values, self.file, tuple(self.name(key).split(".")))


def whole(value: Any) -> int | None:
    """None for "auto", and for whatever else is not a count."""
    if isinstance(value, str) and value.strip().isdecimal() and len(value) < 16:
        return int(value)
    return int(value) if type(value) in (int, float) and 0 <= value < 1e15 and value == int(value) else None
