"""The per-event path: compiled if that was built, and otherwise its twin in Python."""

from __future__ import annotations

import importlib
from typing import Any

from zerowatch._interruptions import tolerating
from zerowatch._record.core import twin
from zerowatch._settings import wants_compiled_core

_core: Any = twin
if wants_compiled_core():
    with tolerating(ImportError):
        _core = importlib.import_module(f"{__name__}.compiled")

IS_COMPILED = _core is not twin
new_ring: type[twin.Ring] = _core.Ring
new_tracer: type[twin.Tracer] = _core.Tracer
Shortcut: Any = getattr(_core, "Shortcut", None)
