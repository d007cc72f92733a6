"""Makes a wrapper pass for the function that it wraps: to `inspect`, warnings and tracebacks."""

from __future__ import annotations

import ctypes
import functools
import inspect
from collections.abc import Callable
from typing import Any

from zerowatch._imports import skip_in_warnings
from zerowatch._interruptions import tolerating

_OF_A_FUNCTION = ("__code__", "__defaults__", "__kwdefaults__", "__annotations__", "__globals__", "__closure__")


def disguise(wrapper: Callable[..., Any], original: Any) -> Callable[..., Any]:
    functools.update_wrapper(wrapper, original)
    if inspect.isfunction(wrapper):
        skip_in_warnings(wrapper)
    elif inspect.isfunction(original):  # with these, `inspect` takes a compiled wrapper for a function
        vars(wrapper).update({name: getattr(original, name) for name in _OF_A_FUNCTION})
    # getfullargspec ignores __wrapped__. Over a decorated function, a __signature__ would hide the real one.
    if inspect.isfunction(original) and not hasattr(original, "__wrapped__"):
        with tolerating(TypeError, ValueError):
            vars(wrapper)["__signature__"] = inspect.signature(original)
    return wrapper


def as_method(wrapper: Callable[..., Any]) -> Any:
    """A compiled wrapper, stored as pybind11 stores its methods. torch.compile calls any other without its `self`."""
    return ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.py_object)(("PyInstanceMethod_New", ctypes.pythonapi))(wrapper)


def hide_own_frame(error: BaseException) -> None:
    """Leave the traceback as it would be without zerowatch. A bare `raise` does not add the frame again."""
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next


def around(
    original: Any, before: Callable[..., object] | None = None, after: Callable[..., object] | None = None
) -> Callable[..., Any]:
    """`before` and `after` get the call's arguments, and must not raise. `after` runs only if the call returns."""

    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if before:
            before(*args, **kwargs)
        try:
            result = original(*args, **kwargs)
        except BaseException as error:
            hide_own_frame(error)
            raise
        if after:
            after(*args, **kwargs)
        return result

    return wrapper
