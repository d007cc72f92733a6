"""One file for each cause that has an early warning. The cause's own file, in `_diagnose`, shares its words."""

from __future__ import annotations

import importlib
import pkgutil

from zerowatch._known.warning import Warn


def all_warnings() -> dict[str, Warn]:
    """By the code of the cause."""
    names = sorted(entry.name for entry in pkgutil.iter_modules(__path__))
    return {name.replace("_", "-"): importlib.import_module(f"{__name__}.{name}").warn for name in names}
