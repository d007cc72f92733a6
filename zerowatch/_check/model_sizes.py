"""The sizes of a model's weights, from the config.json that transformers saves."""

from __future__ import annotations

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from zerowatch._errors import UnreadableInput
from zerowatch._limits import open_regular

_LARGEST_FILE = 4 << 20
_MOST_LAYERS = 10_000
_Config = dict[str, Any]


@dataclass
class ModelSizes:
    weights: list[int]  # the elements of each
    hidden: int
    is_partial: bool  # only the language model of several parts


def _size(config: _Config, *keys: str, default: int | None = None) -> int:
    value = next((config[key] for key in keys if config.get(key) is not None), default)
    if type(value) is not int or value < 0:
        raise ValueError(f"{keys[0]} is {'missing' if value is None else 'not a whole number'}")
    return value


def _layers(config: _Config) -> int:
    layers = _size(config, "num_hidden_layers", "n_layer")
    if layers > _MOST_LAYERS:
        raise ValueError(f"it has over {_MOST_LAYERS:,} layers")
    return layers


def _embeddings(config: _Config, hidden: int, is_tied_by_default: bool) -> list[int]:
    is_tied = config.get("tie_word_embeddings", is_tied_by_default)
    return [_size(config, "vocab_size") * hidden] * (1 if is_tied else 2)


def _gated_mlp(config: _Config, hidden: int, layer: int) -> list[int]:
    experts = _size(config, "num_local_experts", "num_experts", default=0)
    is_sparse = experts and (layer + 1) % max(1, _size(config, "decoder_sparse_step", default=1)) == 0
    if not is_sparse or layer in (config.get("mlp_only_layers") or ()):
        return [hidden * _size(config, "intermediate_size")] * 3
    each = hidden * _size(config, "moe_intermediate_size", "intermediate_size")
    shared = hidden * _size(config, "shared_expert_intermediate_size", default=0)
    return [hidden * experts, *[experts * each, shared] * 3]


def _like_llama(config: _Config, hidden: int) -> list[int]:
    """Without biases, and with two norms a layer: the rest is under a thousandth."""
    heads = _size(config, "num_attention_heads")
    head = _size(config, "head_dim", default=hidden // heads)
    queries = hidden * heads * head
    keys = hidden * _size(config, "num_key_value_heads", default=heads) * head
    weights = [hidden, *_embeddings(config, hidden, config["model_type"].startswith("gemma"))]
    for layer in range(_layers(config)):
        weights += [queries, keys, keys, queries, hidden, hidden, *_gated_mlp(config, hidden, layer)]
    return weights


def _like_gpt2(config: _Config, hidden: int) -> list[int]:
    inner = _size(config, "n_inner", "ffn_dim", "intermediate_size", default=4 * hidden)
    layer = [3 * hidden * hidden, hidden * hidden, hidden * inner, hidden * inner, 3 * hidden, inner, *[hidden] * 6]
    is_rotary = config["model_type"] in ("gpt_neox", "phi")
    positions = 0 if is_rotary else _size(config, "n_positions", "max_position_embeddings") * hidden
    embedded = _size(config, "word_embed_proj_dim", default=hidden)
    return [positions, *_embeddings(config, embedded, not is_rotary), *layer * _layers(config)]


FAMILIES: dict[str, Callable[[_Config, int], list[int]]] = {
    **dict.fromkeys(("llama", "mistral", "mixtral", "qwen2", "qwen2_moe", "qwen3", "qwen3_moe"), _like_llama),
    **dict.fromkeys(("gemma", "gemma2", "gemma3_text", "phi3", "olmo2", "granite"), _like_llama),
    **dict.fromkeys(("gpt2", "opt", "gpt_neox", "phi"), _like_gpt2),
}


def is_model_config(path: str) -> bool:
    """By its name and one key, so that it can stand among a job's other files."""
    if Path(path).suffix != ".json" or not Path(path).is_file():
        return False
    with open(path, "rb") as file:
        data = file.read(_LARGEST_FILE)
    return b'"model_type"' in data and not re.search(rb'"(zero_optimization|train_\w*batch_size\w*|output_dir)"', data)


def read_model_sizes(path: str) -> ModelSizes:
    file = Path(path, "config.json") if Path(path).is_dir() else Path(path)
    try:
        with open_regular(file) as opened:
            whole = json.loads(opened.read(_LARGEST_FILE))
        config = whole.get("text_config") or whole
        family = FAMILIES.get(str(config.get("model_type")))
        if family is None:
            raise ValueError(f"its model_type is {config.get('model_type')!r}, and not one of {', '.join(FAMILIES)}")
        hidden = _size(config, "hidden_size", "n_embd")
        if "tie_word_embeddings" in whole:
            config.setdefault("tie_word_embeddings", whole["tie_word_embeddings"])
        return ModelSizes(family(config, hidden), hidden, is_partial=config is not whole)
    except OSError as error:
        raise UnreadableInput(f"cannot read {file}: {error.strerror}. --model takes a local file or folder") from error
    except (ValueError, AttributeError, TypeError, ZeroDivisionError, RecursionError) as error:
        reason = error if isinstance(error, ValueError) else "it is not a model's configuration"
        raise UnreadableInput(f"cannot size the model in {file}: {reason}") from error
