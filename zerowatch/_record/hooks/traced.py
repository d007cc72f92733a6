"""The wrappers that torch.compile may trace. Traced, each does only what the original does."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from zerowatch._record.hooks.wrapping import hide_own_frame


def tracing_test() -> Callable[[], bool]:
    """A function that returns False, and that torch.compile reads as True."""
    return getattr(sys.modules.get("torch.compiler"), "is_dynamo_compiling", bool)


def observed(original: Any, before: Callable[..., Any], after: Callable[..., None]) -> Callable[..., Any]:
    """Calls `before(args, kwargs)`, and then `after(what before returned, args, result, error)`."""
    is_traced = tracing_test()

    def call(*args: Any, **kwargs: Any) -> Any:
        if is_traced():
            return original(*args, **kwargs)
        begun = before(args, kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            after(begun, args, None, error)
            raise
        after(begun, args, result, None)
        return result

    return call


def observed_unless_none(original: Any, before: Callable[[Any], None]) -> Callable[[Any], Any]:
    """For a pure function of one argument that is called for each module, and mostly with None."""
    is_traced = tracing_test()
    for_none = original(None)

    def call(value: Any) -> Any:
        if value is None:
            return for_none
        if not is_traced():
            before(value)
        return original(value)

    return call
