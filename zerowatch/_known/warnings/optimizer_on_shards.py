"""An optimizer that works weight by weight is given flat shards."""

from __future__ import annotations

import re

from zerowatch._format import notes
from zerowatch._known.warning import EarlyWarning, LiveJob

# Each takes a norm, a factorisation or a projection of every weight. DeepSpeed's own Muon is built for shards.
_BY_WEIGHT = re.compile(
    r"adafactor|lamb(?!da)|lar[sc]|novograd|shampoo|^soap|galore|apollo|^(adamp|sgdp|came|sm3|adam_?mini)$|stableadam"
    r"|kron|psgd|fromage",
    re.IGNORECASE,
)
FIX = "use an element-wise optimizer, such as AdamW, SGD or Lion; to save its memory, offload it"


def is_by_weight(engine: notes.Engine) -> bool:
    return engine.trains and engine.stage > 0 and bool(_BY_WEIGHT.search(engine.optimizer or ""))


def what(engine: notes.Engine) -> str:
    return f"{engine.optimizer} works weight by weight, but ZeRO gives it one flat shard, so it takes other steps"


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    if isinstance(note, notes.Engine) and is_by_weight(note):
        return EarlyWarning(note, what(note), FIX, stops_strict_job=False)
    return None
