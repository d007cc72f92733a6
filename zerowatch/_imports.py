"""Runs a function right after a module is imported, without ever importing that module."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

_waiting: dict[str, list[Callable[[Any], None]]] = {}


def when_imported(name: str, action: Callable[[Any], None]) -> None:
    """Call `action(module)` now if the module is loaded, and otherwise as soon as it is."""
    module = sys.modules.get(name)
    if module is not None and not getattr(module.__spec__, "_initializing", False):
        action(module)
        return
    _waiting.setdefault(name, []).append(action)
    if _finder not in sys.meta_path:
        sys.meta_path.insert(0, _finder)


def skip_in_warnings(function: Any) -> None:
    """A warning with a `stacklevel` must name the job's line. Python skips a frame whose file is named like this."""
    code = function.__code__
    function.__code__ = code.replace(co_filename=f"{code.co_filename} (skipped like importlib._bootstrap)")


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_real"), name)

    def exec_module(self, module: ModuleType) -> None:
        spec: Any = module.__spec__
        module.__loader__ = spec.loader = self._real
        try:
            self._real.exec_module(module)
        except BaseException as error:
            error.__traceback__ = error.__traceback__ and error.__traceback__.tb_next  # without this frame
            raise
        spec._initializing = False  # so that an action can ask for this same module
        for action in _waiting.pop(spec.name, ()):
            action(module)


class _Finder:
    def __init__(self) -> None:
        self._searching: set[str] = set()  # another import hook may delegate back to this one

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name not in _waiting or name in self._searching:
            return None
        self._searching.add(name)
        try:
            for finder in sys.meta_path:
                spec: Any = finder.find_spec(name, path, target) if hasattr(finder, "find_spec") else None
                if spec is not None:
                    if hasattr(spec.loader, "exec_module"):
                        spec.loader = _Loader(spec.loader)
                    return spec  # type: ignore[no-any-return]
        finally:
            self._searching.discard(name)
        return None


skip_in_warnings(_Loader.exec_module)
_finder = _Finder()
