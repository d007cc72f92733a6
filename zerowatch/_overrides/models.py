"""Points `from_pretrained` at a miniature with random weights, so that the real load runs, under zero.Init too."""

from __future__ import annotations

import contextlib
import fcntl
import json
import os
import shutil
import sys
import zlib
from pathlib import Path
from typing import Any

from zerowatch._overrides import shrinking
from zerowatch._overrides.trial import current, give_up, on_import, override, own_work, report

_FULL_ELEMENTS = "_zerowatch_full_elements"
_HUB_OPTIONS = ("cache_dir", "revision", "subfolder", "token", "trust_remote_code")
_FOR_GPUS_OR_FILES = (
    "quantization_config",
    "load_in_4bit",
    "load_in_8bit",
    "use_kernels",
    "variant",
    "use_safetensors",
    "gguf_file",
)
SET_HERE = {*_HUB_OPTIONS, *_FOR_GPUS_OR_FILES}
widths: list[tuple[int, int]] = []  # of each miniature that was loaded, and of its model
vocabularies: list[int] = []
_is_reading_full_size = False


def full_elements(weight: Any, elements: int) -> int:
    """A weight that was added later, such as an adapter's or a new head's, has one side as wide as the model."""
    small, full = widths[0]
    return int(vars(weight).get(_FULL_ELEMENTS) or elements * full // small)


def is_size_guessed(weight: Any) -> bool:
    return bool(widths) and _FULL_ELEMENTS not in vars(weight)


def from_the_miniature(model: Any) -> set[str]:
    return {name for name, weight in model.named_parameters() if _FULL_ELEMENTS in vars(weight)}


def _is_made_here(name: Any) -> bool:
    """Whether the rehearsal, or the job in it, has written that folder."""
    files = [Path(name, file) for file in ("config.json", "adapter_config.json")]
    return any(file.is_file() and file.stat().st_mtime >= current().plan.began for file in files)


def _with_defaults(config: dict[str, Any]) -> dict[str, Any]:
    """A file leaves out the sizes that are its class's defaults."""
    known = sys.modules["transformers"].CONFIG_MAPPING
    if config.get("model_type") not in known:
        return config
    whole = known[config["model_type"]].from_dict(json.loads(json.dumps(config))).to_dict()
    return {
        **{key: value for key, value in whole.items() if not key.startswith("_")},
        **{key: config[key] for key in config if key.startswith("_")},
    }


def _write_miniature(model_class: Any, name: str, options: dict[str, Any], folder: Path) -> None:
    """In a fork, which may forget that it is a rank."""
    global _is_reading_full_size
    torch = sys.modules["torch"]
    transformers = sys.modules["transformers"]
    torch.distributed.is_initialized = lambda: False
    transformers.integrations.deepspeed.unset_hf_deepspeed_config()
    if zero := sys.modules.get("deepspeed.runtime.zero.partition_parameters"):
        zero.shutdown_init_context()
    torch.set_default_dtype(torch.float32)
    _is_reading_full_size = True
    config = transformers.AutoConfig.from_pretrained(name, **options)
    full = config.to_dict()
    saved_as = getattr(transformers, (config.architectures or [""])[0], model_class)
    with torch.device("meta"):
        shallow = saved_as(type(config).from_dict(shrinking.shrink(full, is_narrow=False)))
    torch.manual_seed(0)
    model = saved_as(type(config).from_dict(shrinking.shrink(full)))
    saved = model.state_dict()
    for key, buffer in model.named_buffers():
        if key in saved and buffer.is_floating_point():
            buffer += 0.01  # or a load that skips it would go unnoticed
    dtype = getattr(torch, str(full.get("dtype") or full.get("torch_dtype")), torch.float32)
    model.to(dtype).save_pretrained(folder)
    with contextlib.suppress(OSError):
        shutil.copyfile(
            transformers.utils.cached_file(name, "generation_config.json"), folder / "generation_config.json"
        )
    facts = {
        "config": full,
        "elements": {key: weight.numel() for key, weight in shallow.named_parameters()},
        "parameters": model.num_parameters(),
        "widths": [shrinking.width_of(model.config.to_dict()), shrinking.width_of(full)],
    }
    (folder / "miniature.json").write_text(json.dumps(facts, default=str))


def _miniature(model_class: Any, name: str, options: dict[str, Any]) -> Path:
    folder = current().plan.folder("miniatures") / f"{zlib.crc32(repr((name, options.get('subfolder'))).encode()):08x}"
    with open(f"{folder}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "miniature.json").exists():
            if (pid := os.fork()) == 0:
                with own_work(f"building a miniature of {name}"):
                    _write_miniature(model_class, name, options, folder)
                os._exit(0)
            if os.waitpid(pid, 0)[1]:
                give_up(f"no miniature of {name} could be built")
    return folder


def _mark(model: Any, name: str, folder: Path) -> None:
    facts = json.loads((folder / "miniature.json").read_text())
    elements = facts["elements"]
    for key, weight in model.named_parameters():
        if size := elements.get(key) or elements.get(f"{model.base_model_prefix}.{key}"):
            vars(weight)[_FULL_ELEMENTS] = size
    if all(facts["widths"]):
        widths.append(tuple(facts["widths"]))
    # TRL finds the tokenizer and the reference model by these.
    model.name_or_path = model.config._name_or_path = name
    report("model", name, class_=type(model).__name__, parameters=facts["parameters"], config=facts["config"])


@on_import("transformers.configuration_utils")
def _configurations(module: Any) -> None:
    @override(getattr(module, "PreTrainedConfig", None) or module.PretrainedConfig, "get_config_dict")
    def _(original: Any, config_class: Any, name: Any, **kwargs: Any) -> Any:
        config, rest = original(config_class, name, **kwargs)
        if vocabulary := (config.get("text_config") or config).get("vocab_size"):
            vocabularies.append(vocabulary)
        if current().plan.is_full_size or _is_reading_full_size or _is_made_here(name) or not config:
            return config, rest
        return shrinking.shrink(_with_defaults(config)), rest


@on_import("transformers.modeling_utils")
def _weights(module: Any) -> None:
    if current().plan.is_full_size:
        return

    @override(module.PreTrainedModel, "from_pretrained")
    def _(original: Any, model_class: Any, pretrained_model_name_or_path: Any = None, *args: Any, **kwargs: Any) -> Any:
        from zerowatch._overrides.kernels import without_flash_attention

        name = pretrained_model_name_or_path
        if "attn_implementation" in kwargs:
            kwargs["attn_implementation"] = without_flash_attention(kwargs["attn_implementation"])
        if kwargs.get("quantization_config") or kwargs.get("load_in_4bit") or kwargs.get("load_in_8bit"):
            report("replaced", "quantised weights by plain ones")
        for key in _FOR_GPUS_OR_FILES:
            kwargs.pop(key, None)
        if kwargs.get("device_map") is not None:
            kwargs["device_map"] = "cpu"
        if name is None or _is_made_here(name):
            return original(model_class, name, *args, **kwargs)
        options = {key: kwargs.pop(key) for key in _HUB_OPTIONS if kwargs.get(key) is not None}
        folder = _miniature(model_class, os.fspath(name), options)
        loaded = original(model_class, str(folder), *args, **kwargs)
        _mark(loaded[0] if isinstance(loaded, tuple) else loaded, os.fspath(name), folder)
        return loaded


@on_import("peft.peft_model")
def _adapters(module: Any) -> None:
    @override(module, "load_peft_weights")
    def _(original: Any, name: str, *args: Any, **kwargs: Any) -> Any:
        if current().plan.is_full_size or _is_made_here(name):
            return original(name, *args, **kwargs)
        report("replaced", f"the saved adapter {name} by a new one")
        return {}
