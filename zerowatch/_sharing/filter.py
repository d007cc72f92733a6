"""The one filter for all that is shared. It goes by the declarations in `_format/text.py`, and drops all else."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from zerowatch._format import notes
from zerowatch._format.header import Header
from zerowatch._format.record import from_json, to_json
from zerowatch._format.text import Text
from zerowatch._sharing.config import shared_config
from zerowatch._sharing.declarations import declared_part
from zerowatch._sharing.identities import ADDRESS, Identities
from zerowatch._sharing.messages import MessageFilter

R = TypeVar("R")

_SAVED_FILE = re.compile(
    r"(adapter_|pytorch_)?(model|weights|checkpoint)(-\d{1,9}(-of-\d{1,9})?)?(\.(pt|pth|bin|safetensors))?"
)
_CHECKPOINT_NAME = re.compile(
    r"(global_step|checkpoint-|step_?|epoch_?)\d{1,9}|latest(_universal)?"
    r"|(bf16_)?(zero_pp_rank_\d+_)?mp_rank_\d+_(model|optim)_states\.pt"
)
_USUAL_KEY = re.compile(
    # Inputs and outputs
    r"(decoder_|encoder_|prompt_|completion_|chosen_|rejected_)?(input_ids|ids|attention_mask|mask|labels)"
    r"|position_ids|token_type_ids|cache_position|inputs_embeds|pixel_values|image_grid_thw|input_features"
    r"|hidden_states|logits|logits_to_keep|shift_labels|num_items_in_batch|loss|use_cache|use_reentrant"
    # State dicts, also of a model that no engine has described
    r"|module|model|base_model|_orig_mod|_forward_module|weight|bias|layers|embed_tokens|lm_head|self_attn|mlp"
    r"|(q|k|v|o|gate|up|down)_proj|(input_|post_attention_)layernorm|norm|lora_[AB]|base_layer|default"
    r"|(input )?-?\d{1,3}|"
)
_USUAL_METRIC = re.compile(
    r"(eval_|train_)?(loss|grad_norm|learning_rate|epoch|runtime|(samples|steps)_per_second|entropy|num_tokens|kl"
    r"|mean_token_accuracy|rewards?|reward_std|frac_reward_zero_std|mean|std|completions|clipped_ratio|margins?"
    r"|(min|mean|max)(_terminated)?_length|chosen|rejected|accuracy|accuracies|logps|logits|step_time|total_flos)"
)
_INDEX = re.compile(r"\[\d\]$")
_SYSTEM_ERRORS = {os.strerror(number) for number in errno.errorcode} | {"the disk is full"}
_PROBLEM_START = re.compile(rf"{notes.NO_HOOK_POINT}|{notes.PROBE_RAISED}\w+: ")
_VARIABLE_NAME = re.compile(
    r"(RANK|LOCAL|WORLD|GROUP|MASTER|TORCH|TORCHELASTIC|PYTORCH|SLURM|CUDA|DS|OMP|NCCL|GLOO|ACCELERATE|ZEROWATCH)"
    r"(_[A-Z0-9_]+)?"
)
# Of the items in a variable's value, which commas part.
_VARIABLE_ITEM = re.compile(
    r"-?\d{1,12}(\.\d{1,6})?|true|false|yes|no|on|off|deep|cpu|cuda|xpu|npu|mps|hpu"
    r"|[\^=]{0,2}(lo|eth|en[ops]?|ib[ps]?|bond|hsn|docker|veth)(\d{1,3}[a-z]{0,2}){0,4}"  # a network interface
    r"|(expandable_segments|max_split_size_mb|garbage_collection_threshold|backend|(pinned|roundup)_\w{1,30})"
    r": ?(true|false|[\d.]{1,9}|native|cudaMallocAsync)|",
    re.IGNORECASE,
)


class Filter:
    """One text gets one stand-in throughout, so that what was equal stays equal."""

    def __init__(self, headers: Sequence[Header], model_names: Iterable[str], keeps_all: bool = False) -> None:
        """With `keeps_all`, messages, keys and the names of saved files stay, without the users and hosts."""
        self.identities = Identities(headers)
        self._keeps_all = keeps_all
        self._model_words = frozenset(word for name in set(model_names) for word in re.findall(r"\w+", name))
        self._messages = MessageFilter(self._model_words)
        self._stand_ins: dict[str, dict[str, str]] = defaultdict(dict)
        self._launches: dict[str, str] = {}

    def json(self, record_type: type, data: Any) -> Any:
        return declared_part(record_type, data, self._rewrite)

    def record(self, record: R) -> R:
        """A copy, as a bundle would hold it."""
        data = json.loads(json.dumps(record, default=to_json))
        return from_json(type(record), self.json(type(record), data))

    def _rewrite(self, text: Text, value: Any, beside: Mapping[str, Any]) -> Any:
        match text:
            case Text.MESSAGE:
                return self._message(str(beside.get("type", "")), value)
            case Text.PROBLEM:
                return self._problem(value)
            case Text.SOURCE_FILE:
                return self.identities.source_file(value, str(beside.get("library", "")))
            case Text.VARIABLE:
                variable, dot, keys = value.partition(".")
                return variable + dot + self._key(keys)
            case Text.KEY:
                return self._key(value)
            case Text.METRIC:
                parts = value.split("/")
                return "/".join(part if _USUAL_METRIC.fullmatch(part) else self._key(part) for part in parts)
            case Text.SAVED_FILE:
                return value if _SAVED_FILE.fullmatch(value) else self._stand_in("file", value)
            case Text.CHECKPOINT_NAME:
                return value if _CHECKPOINT_NAME.fullmatch(value) else self._stand_in("tag", value)
            case Text.THREAD_NAME:
                return value if value == "MainThread" else self._numbered("thread ", value)
            case Text.HOST:
                return self.identities.host(value)
            case Text.LAUNCH_NAME:
                return self._launches.setdefault(value, f"launch{len(self._launches)}")
            case Text.RUN_KEY:
                # So that the bundles of one job's hosts make one run again, and those of two jobs do not.
                return f"bundle-{hashlib.sha256(value.encode(errors='replace')).hexdigest()[:8]}"
            case Text.CONFIG:
                return shared_config(value, self._stand_in)
            case Text.ENVIRONMENT:
                return self._environment(value)
        return type(value)()

    def _numbered(self, noun: str, text: str) -> str:
        given = self._stand_ins[noun]
        return given.setdefault(text, f"{noun}{len(given) + 1}")

    def _stand_in(self, noun: str, text: str) -> str:
        if self._keeps_all or not text:
            return self.identities.text(text)
        return self._numbered(noun, text)

    def _message(self, kind: str, message: str) -> str:
        return self.identities.text(message) if self._keeps_all else self._messages(kind, message)

    def _problem(self, text: str) -> str:
        if start := _PROBLEM_START.match(text):
            return start[0] + self._message("", text[start.end() :])
        return text if text in _SYSTEM_ERRORS else self._message("", text)

    def _key(self, key: str) -> str:
        if ADDRESS.fullmatch(key):
            return self._stand_in("key", key)
        parts = []
        for part in key.split("."):
            word = _INDEX.sub("", part)
            is_code = word in self._model_words or _USUAL_KEY.fullmatch(word)
            parts.append(part if is_code else self._stand_in("key", part))
        return ".".join(parts)

    def _environment(self, variables: dict[str, Any]) -> dict[str, str]:
        shared = {}
        for name, value in variables.items():
            if name == "ZEROWATCH_RUN_ID" or not _VARIABLE_NAME.fullmatch(name) or not isinstance(value, str):
                continue
            if name == "MASTER_ADDR":
                shared[name] = self.identities.host(value)
            elif all(_VARIABLE_ITEM.fullmatch(item.strip()) for item in value.split(",")):
                shared[name] = value
            else:
                shared[name] = self._stand_in("value", value)
        return shared
