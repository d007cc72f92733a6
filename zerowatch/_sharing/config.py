"""What of a DeepSpeed configuration is DeepSpeed's own. It ignores keys that it does not know, so users add theirs."""

from __future__ import annotations

import difflib
import re
from collections.abc import Callable
from typing import Any

StandIn = Callable[[str, str], str]  # gets a noun and a private text

# Keys are judged word by word, so that a misplaced or misspelt one can still be diagnosed.
_WORDS = """
    accumulation activation activations adam aio alignment all allgather allow allreduce amp and api apply at attention
    auto autocast autotp autotuning backend batch beta betas bf bfloat bias bit block boundary break breakdown bucket
    buffer cache cast check checkpoint checkpointing checkpoints checks classes clipping clock comet comm comms
    communication compile compression compute config consecutive contiguous cores correction cos count cpu cpuadam csv
    cuda curriculum cycle data dataloader debug decay deepcompile deepspeed depth detailed device disable distance drop
    ds dtype dump efficiency efficient eigenvalue elastic elasticity enable enabled engine eps events factor fast fetch
    file first flops for force fp from gather gds gpu grad gradient gradients grads granularity graph group harvesting
    hierarchical hpz hybrid hysteresis ignore immediate in inference init initial interval iteration job key last layer
    leaf learning legacy level linear live load loading local loco log logger loss lr master max memory micro mics min
    mode model module modules mom momentum monitor multi muon name names nebula node nontrainable norm num number nvme
    of offload on ops opt optimization optimizations optimizer out output overflow overlap override parallel parallelism
    param parameter parameters params partition partitions path per perc persistence pin pipe pipeline power predivide
    prefetch prescale print prof profile profiler progressive project quantize quantized queue range rank rate ratio
    read reduce reflow release retain reuse robin round sanity save scale scatter scheduler second seed seq sequence
    sequential shard single size sparse stage stages state states step steps sub submit suffixes super synchronize tag
    team tensor tensorboard test thread threshold tokens top torch total tp trace train training type types universal
    untested until unused update use validation verbose wall wandb warmup warnings weight weights window write zenflow
    zero zeropp
"""
_KNOWN_WORD = re.compile(rf"w|(?:(?:{'|'.join(_WORDS.split())})\d{{0,2}}){{1,3}}|\d{{1,2}}(?:bit)?", re.IGNORECASE)
_OFTEN_MISSPELT = ("optimization", "stage", "zero")
_KNOWN_VALUE = re.compile(
    r"auto|none|cpu|nvme|true|false|\[removed\]|(torch\.)?(bf|fp|b?float)\d{1,2}"
    r"|(Fused|CPU|OneBit|ZeroOne|Mu)?(AdamW?|Lamb|Lion|Adagrad|SGD)|Muon|Adafactor|RMSprop"
    r"|Warmup(Decay|Cosine)?LR|OneCycle|LRRangeTest",
    re.IGNORECASE,
)
_NUMBER = re.compile(r"-?\d{1,12}(\.\d{0,12})?([eE][+-]?\d{1,3})?")
_PLAIN_KEY = re.compile(r"[\w.-]{1,80}", re.ASCII)


def _is_known_word(word: str) -> bool:
    return bool(_KNOWN_WORD.fullmatch(word) or difflib.get_close_matches(word.lower(), _OFTEN_MISSPELT, 1, 0.85))


def _shared_key(key: str, stand_in: StandIn) -> str:
    words = re.findall(r"[A-Za-z0-9]+", key)
    if not _PLAIN_KEY.fullmatch(key) or not any(_is_known_word(word) and not word.isdecimal() for word in words):
        return stand_in("key", key)
    return re.sub(r"[A-Za-z0-9]+", lambda word: word[0] if _is_known_word(word[0]) else stand_in("key", word[0]), key)


def shared_config(value: Any, stand_in: StandIn, is_custom: bool = False) -> Any:
    """Under a key of the user's own, a number may be an account's. One digit stays, since it may be a stray stage."""
    if isinstance(value, dict):
        section = {}
        for key, item in value.items():
            shared = _shared_key(key, stand_in)
            section[shared] = shared_config(item, stand_in, is_custom or shared != key)
        return section
    if isinstance(value, list):
        return [shared_config(item, stand_in, is_custom) for item in value]
    if value is None or isinstance(value, bool):
        return value
    text = str(value)
    is_number = not isinstance(value, str) or _NUMBER.fullmatch(text)
    if _KNOWN_VALUE.fullmatch(text) or (is_number and (not is_custom or len(text) == 1)):
        return value
    return stand_in("value", text)
