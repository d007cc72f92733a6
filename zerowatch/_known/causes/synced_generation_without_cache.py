"""A finished rank's dummy forwards outgrew its ids.

Under ZeRO-3, `generate` turns `synced_gpus` on: a rank that has finished keeps running forward passes, so that the
others can still gather weights. Those passes lengthen its attention mask and positions, but not its ids. With a KV
cache only the last position is used, and nothing shows. Without one, the lengths differ by one and the rank that
finished *first* crashes. Gradient checkpointing in train mode turns the cache off, whatever `use_cache` says.

**Fix.** Call `model.eval()` and pass `use_cache=True` around `generate`, or turn checkpointing off while generating,
as TRL does from 0.22.0. transformers 4.46.3, 4.49.0 and 4.57.1 fail; 4.45.2 and 5.27.1 do not.
"""

from __future__ import annotations

from zerowatch._format.parts import CallSite
from zerowatch._known.cause import Cause
from zerowatch._known.releases import Release, Releases, Versions, either

_TRANSFORMERS_FIX, _TRL_FIX = Release("transformers", "5.27.1"), Release("trl", "0.22.0")
UNDER_TRL = Releases(since=(Release("transformers", "4.46.0"),), fixed_in=(_TRL_FIX, _TRANSFORMERS_FIX))
_EVALUATE = "call model.eval() and pass use_cache=True around generate"
USE_THE_CACHE = f"{_EVALUATE}; TRL turns checkpointing off there from {_TRL_FIX.version}"
CACHE_ALONE_WONT_HELP = "use_cache=True alone, while checkpointing is on in train mode"
LENGTH_WONT_HELP = "a longer maximum length"
_NO_CHECKPOINTING = "gradient_checkpointing: false"


def fix(versions: Versions, site: CallSite, is_checkpointing: bool) -> str:
    upgrade = _TRANSFORMERS_FIX.upgrade(versions)
    if not is_checkpointing:
        return either("pass use_cache=True to generate", upgrade)
    if site.passes_through("trl"):
        return either(_TRL_FIX.upgrade(versions), "set gradient_checkpointing=False", upgrade)
    return either(_EVALUATE, upgrade)


def fix_in_configuration(versions: Versions) -> str:
    return either(_TRL_FIX.upgrade(versions), f"set {_NO_CHECKPOINTING}")


CAUSE = Cause(
    "synced-generation-without-cache",
    __doc__,
    symptoms=("generate-off-by-one",),
    settings={
        "llamafactory": "disable_gradient_checkpointing: true",
        "swift": _NO_CHECKPOINTING,
        "trl": _NO_CHECKPOINTING,
    },
)
