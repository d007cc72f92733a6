"""Keeps torch.compile out of zerowatch's code. `torch.compiler.disable` would too, at a cost on every call."""

from __future__ import annotations

import contextlib
from typing import Any

from zerowatch._imports import when_imported


def _skip_this_package(trace_rules: Any) -> None:
    with contextlib.suppress(AttributeError):
        trace_rules.add("zerowatch")


def arm() -> None:
    when_imported("torch._dynamo.trace_rules", _skip_this_package)
