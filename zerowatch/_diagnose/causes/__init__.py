"""One file a cause, whose `CAUSE` is picked up by itself. A name that begins with `_` is shared by several."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from zerowatch._diagnose.cause import Cause


@functools.cache
def all_causes() -> dict[str, Cause]:
    """By code, in alphabetical order."""
    names = [entry.name for entry in pkgutil.iter_modules(__path__) if not entry.name.startswith("_")]
    causes = [importlib.import_module(f"{__name__}.{name}").CAUSE for name in names]
    return {cause.code: cause for cause in sorted(causes, key=lambda cause: cause.code)}


def shows_in_miniature(code: str | None) -> bool:
    return code is None or all_causes()[code].shows_in_miniature
