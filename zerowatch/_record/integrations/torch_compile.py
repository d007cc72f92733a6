"""Keeps compiled graphs as they would be without zerowatch.

torch.compile never compiles a frame of this package. Where it traces a call to a wrapper from `hooks/traced.py`, it
goes straight through to the original. Any other wrapper is a graph break, so those stand only where the original is one
too. `torch.compiler.disable` would cost time on every call, and `_torchdynamo_inline` loses a method's `self` at a
break.
"""

from __future__ import annotations

from typing import Any

from zerowatch._imports import when_imported
from zerowatch._interruptions import tolerating
from zerowatch._record.hooks import traced


def _set_rules(trace_rules: Any) -> None:
    with tolerating(AttributeError):
        trace_rules.add("zerowatch")
        if traced.tracing_test() is not bool:
            # Not by its list of files, which is a cache that torch clears.
            is_allowed = trace_rules.is_torch_inline_allowed
            trace_rules.is_torch_inline_allowed = lambda file: file.startswith(traced.__file__) or is_allowed(file)


def arm() -> None:
    when_imported("torch._dynamo.trace_rules", _set_rules)
