"""One file a cause, whose `CAUSE` is picked up by itself. Beside it stand all of that cause's releases and fixes."""

from __future__ import annotations

import functools
import importlib
import pkgutil

from zerowatch._known.cause import Cause


@functools.cache
def all_causes() -> dict[str, Cause]:
    """By code, in alphabetical order."""
    causes = [importlib.import_module(f"{__name__}.{entry.name}").CAUSE for entry in pkgutil.iter_modules(__path__)]
    return {cause.code: cause for cause in sorted(causes, key=lambda cause: cause.code)}
