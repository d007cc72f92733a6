"""Sees each operation on chosen tensors, and on no others.

A watched tensor has its class swapped for one with a `__torch_function__`. The operation itself runs with the class
put back, so it does just what it would have done. A torch function mode would see every tensor of the job, and turn
off torch's fast paths.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any


@dataclass
class Call:
    name: str  # of the function; for a property, `data` or `data=`
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    tensors: list[Any]  # the watched ones among those. They are watched no longer
    result: Any = None
    has_raised: bool = False


def _name(function: Any) -> str:
    name = str(getattr(function, "__name__", ""))
    if name in ("__get__", "__set__"):
        return str(getattr(function.__self__, "__name__", "")) + ("=" if name == "__set__" else "")
    return name


class Watch:
    def __init__(self, torch: Any, after: Callable[[Call], None]) -> None:
        self._torch = torch
        self._after = after
        self._classes = {plain: self._subclass(plain) for plain in (torch.Tensor, torch.nn.Parameter)}
        self._plain = {watched: plain for plain, watched in self._classes.items()}

    def _subclass(self, plain: Any) -> Any:
        namespace = {
            "__module__": plain.__module__,
            "__new__": lambda _, *args, **kwargs: plain(*args, **kwargs),  # deepcopy calls type(tensor)(...)
            "__torch_function__": staticmethod(self._dispatch),
        }
        return type(plain)(plain.__name__, (plain,), namespace)

    def add(self, tensor: Any) -> None:
        """A tensor of some other class, such as a quantised weight, is left alone."""
        if watched := self._classes.get(type(tensor)):
            tensor.__class__ = watched

    def remove(self, tensor: Any) -> None:
        if plain := self._plain.get(type(tensor)):
            tensor.__class__ = plain

    def _take_watched(self, values: Any, depth: int = 0) -> Iterator[Any]:
        for value in values:
            if type(value) in self._plain:
                self.remove(value)
                yield value
            elif depth < 3 and issubclass(type(value), list | tuple):
                yield from self._take_watched(value, depth + 1)

    def _dispatch(self, function: Any, _: Any, args: tuple[Any, ...] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        call = Call(_name(function), args, kwargs, list(self._take_watched((*args, *kwargs.values()))))
        if call.name == "detach" and sys._getframe(1).f_code is self._torch.nn.Parameter.__new__.__code__:
            # Parameter(tensor) has taken it for a subclass, and insists on getting back its class.
            plain = type(args[0])
            return function(*args) if plain is self._torch.Tensor else plain(args[0], requires_grad=False)
        try:
            if call.tensors:
                call.result = function(*args, **kwargs)
            else:  # it lies too deep to be found, and would bring us here again
                with self._torch._C.DisableTorchFunctionSubclass():
                    call.result = function(*args, **kwargs)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            call.has_raised = True
            raise
        finally:
            self._after(call)
        return call.result
