"""A model's configuration with few narrow layers. Its vocabulary, kinds of layer, tying and special tokens stay."""

from __future__ import annotations

import copy
import re
from typing import Any

Config = dict[str, Any]
HEAD = 16
_HEADS = 2
_EXPERTS = 4
_DEPTH = re.compile(r"(num_(hidden_|decoder_|encoder_)?layers|n_layers?|depth|(en|de)coder_layers)")
_WIDTH = re.compile(
    r"(hidden_size|n_embd|d_model|dim|embed_dim|word_embed_proj_dim|out_hidden_size|hidden_size_per_layer_input)"
)
_INNER = re.compile(
    r"\w*intermediate_size\w*|n_inner|d_ff|\w*ffn_(dim|hidden_size)|hidden_dim|\w+_lora_rank|projection_dim"
)
_HEAD_COUNT = re.compile(r"(num_(attention_)?heads|n_heads?|(en|de)coder_attention_heads|linear_num_(key|value)_heads)")
_KEY_HEADS = re.compile(r"num_(key_value|kv)_heads")
_EXPERT_COUNT = re.compile(r"num_(local_)?experts|n_routed_experts|moe_num_experts")
_CHOSEN_EXPERTS = re.compile(r"num_experts_per_tok|experts_per_token|moe_k|moe_topk|top_k_experts")
_LAYER_NUMBERS = ("fullatt_block_indexes", "deepstack_visual_indexes", "moe_layers", "mlp_only_layers")
_PERIODS = (
    "sliding_window_pattern",
    "full_attention_interval",
    "decoder_sparse_step",
    "moe_layer_freq",
    "interleave_moe_layer_step",
)


def _numbers(config: Config, pattern: re.Pattern[str]) -> list[str]:
    return [key for key, value in config.items() if type(value) is int and pattern.fullmatch(str(key))]


def width_of(config: Config) -> int | None:
    text = config.get("text_config") or config
    return next((text[key] for key in _numbers(text, _WIDTH)), None)


def _per_layer(config: Config, depth: int) -> list[str]:
    """The lists with an item for each layer. A short one may have that length by chance."""
    lists = [key for key, value in config.items() if isinstance(value, list) and len(value) == depth]
    return [key for key in lists if key not in _LAYER_NUMBERS and (depth > 4 or "layer" in key)]


def _layers_needed(config: Config, depth: int) -> int:
    """The fewest from the start that hold every kind."""
    lists = [config[key] for key in _per_layer(config, depth)]
    kinds = [repr(kind) for kind in zip(*lists, strict=True)]
    needed = max((kinds.index(kind) + 1 for kind in kinds), default=0)
    periods = [config[key] for key in _PERIODS if type(config.get(key)) is int]
    return min(depth, max(2, needed, *periods))


def _shallow(config: Config) -> None:
    for key in _numbers(config, _DEPTH):
        depth = config[key]
        config[key] = kept = _layers_needed(config, depth)
        for name in _per_layer(config, depth):
            config[name] = config[name][:kept]
        for name, value in config.items():
            if name in _LAYER_NUMBERS and isinstance(value, list):
                config[name] = [number for number in value if number < kept] or [kept - 1][: len(value)]
        if config.get("first_k_dense_replace"):
            config["first_k_dense_replace"] = 1
        if config.get("num_kv_shared_layers"):
            config["num_kv_shared_layers"] = 0


def _fit_rope(config: Config, ratio: float) -> None:
    for key in ("rope_scaling", "rope_parameters"):
        rope = config.get(key) or {}
        for name in ("long_factor", "short_factor"):
            if name in rope:
                rope[name] = rope[name][: int(len(rope[name]) * ratio)]
        if sections := rope.get("mrope_section"):
            rest = [int(section * ratio) for section in sections[1:]]
            rope["mrope_section"] = [int(sum(sections) * ratio) - sum(rest), *rest]
    if config.get("rotary_dim"):
        config["rotary_dim"] = HEAD // 2


def _narrow(config: Config) -> None:
    width = width_of({**config, "text_config": None})
    heads = next((config[key] for key in _numbers(config, _HEAD_COUNT)), None)
    if (
        width
        and heads
        and width > _HEADS * HEAD
        and config.get("head_dim") in (None, width // heads)
        and "qk_rope_head_dim" not in config
    ):
        _fit_rope(config, HEAD / (width // heads))
        if config.get("head_dim"):
            config["head_dim"] = HEAD
    limits = {
        _WIDTH: _HEADS * HEAD,
        _INNER: 2 * _HEADS * HEAD,
        _HEAD_COUNT: _HEADS,
        _EXPERT_COUNT: _EXPERTS,
        _CHOSEN_EXPERTS: 2,
    }
    for key in _numbers(config, _KEY_HEADS):
        config[key] = min(config[key], _HEADS if config[key] == heads else 1)
    for pattern, limit in limits.items():
        for key in _numbers(config, pattern):
            config[key] = min(config[key], limit)
    for key in ("n_group", "topk_group"):
        if config.get(key):
            config[key] = 1


def shrink(config: Config, is_narrow: bool = True) -> Config:
    small = copy.deepcopy(config)
    small.pop("quantization_config", None)
    for key, value in small.items():
        if isinstance(value, dict) and key.endswith(("config", "encoder", "decoder")):
            small[key] = shrink(value, is_narrow)
    _shallow(small)
    if is_narrow:
        _narrow(small)
    return small
