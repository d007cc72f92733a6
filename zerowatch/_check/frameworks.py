"""LLaMA-Factory's, ms-swift's and axolotl's names and defaults, as those of transformers and TRL."""

from __future__ import annotations

import re
from typing import Any, Literal

from zerowatch._check.config import Config, whole

Framework = Literal["LLaMA-Factory", "ms-swift", "axolotl"]
REENTRANT = "gradient_checkpointing_kwargs.use_reentrant"
_OF_LLAMA_FACTORY = {"finetuning_type", "cutoff_len", "lora_target", "dist_config", "dataset_dir"}
_OF_SWIFT = {"tuner_type", "train_type", "rlhf_type", "sft_type"}
_SWIFT_PRESET = re.compile(r"zero([0-3])(_offload)?")
_SWIFT_TUNERS_OF_PEFT = ("lora", "longlora", "adalora", "vera", "boft", "fourierft", "bone")


def framework_of(values: dict[str, Any]) -> Framework | None:
    if "base_model" in values and "model_name_or_path" not in values:
        return "axolotl"
    if values.keys() & _OF_LLAMA_FACTORY or values.keys() >= {"stage", "template"}:
        return "LLaMA-Factory"
    has_model = isinstance(values.get("model"), str) and "model_name_or_path" not in values
    if values.keys() & _OF_SWIFT or (has_model and ("dataset" in values or swift_preset(values.get("deepspeed")))):
        return "ms-swift"
    return None


def swift_preset(name: object) -> dict[str, Any] | None:
    """What bears on the checks, of the files in swift/config."""
    found = _SWIFT_PRESET.fullmatch(name) if isinstance(name, str) else None
    if found is None or (found[2] and found[1] in "01"):
        return None
    stage = int(found[1])
    device = "cpu" if found[2] else "none"
    zero: dict[str, Any] = {"stage": stage, "offload_optimizer": {"device": device}}
    if stage == 3:
        zero |= {"offload_param": {"device": device}, "overlap_comm": False}
        zero |= dict.fromkeys(("reduce_bucket_size", "stage3_prefetch_bucket_size"), "auto")
        zero |= {"stage3_param_persistence_threshold": "auto", "stage3_gather_16bit_weights_on_model_save": True}
    return {"zero_optimization": zero, "bf16": {"enabled": "auto"}, "fp16": {"enabled": "auto"}}


def _say(config: Config, name: str, own_name: str, value: Any) -> None:
    config.implied[name] = value
    config.own_names[name] = own_name


def _llama_factory(config: Config) -> None:
    _say(config, "use_peft", "finetuning_type", config.get("finetuning_type", "lora") in ("lora", "oft"))
    _say(config, "quantizes", "quantization_bit", bool(config.get("quantization_bit")))
    is_off = config.get("disable_gradient_checkpointing") is True
    _say(config, "gradient_checkpointing", "disable_gradient_checkpointing", not is_off)
    _say(config, REENTRANT, "use_reentrant_gc", config.get("use_reentrant_gc", True))
    if config.get("dist_config.name") == "deepspeed":  # its second form of file
        _say(config, "deepspeed", "dist_config.config_file", config.get("dist_config.config_file"))
    if "dist_config" in config.values:
        _say(config, "use_peft", "peft_config", config.get("peft_config.name") == "lora")
        _say(config, "per_device_train_batch_size", "micro_batch_size", config.get("micro_batch_size", 1))


def _swift(config: Config, ranks: int | None) -> None:
    tuner = next((key for key in ("tuner_type", "train_type", "sft_type") if key in config.values), "tuner_type")
    _say(config, "use_peft", tuner, config.get(tuner, "lora") in _SWIFT_TUNERS_OF_PEFT)
    _say(config, "quantizes", "quant_method", bool(config.get("quant_method")))
    micro = whole(config.get("per_device_train_batch_size")) or 1
    config.implied["per_device_train_batch_size"] = micro
    if config.get("gradient_accumulation_steps") is None and ranks:
        config.implied["gradient_accumulation_steps"] = -(-16 // (micro * ranks))
    config.implied["gradient_checkpointing"] = config.get("gradient_checkpointing", True)
    config.implied[REENTRANT] = config.get(REENTRANT, True)


def _axolotl(config: Config) -> None:
    micro = whole(config.get("micro_batch_size")) or 1
    _say(config, "per_device_train_batch_size", "micro_batch_size", micro)
    if config.get("gradient_accumulation_steps") is None and (total := whole(config.get("batch_size"))):
        _say(config, "gradient_accumulation_steps", "batch_size", total // micro)
    _say(config, "num_train_epochs", "num_epochs", config.get("num_epochs", 1))
    _say(config, "use_peft", "adapter", config.get("adapter") in ("lora", "qlora"))
    _say(config, "optim", "optimizer", config.get("optimizer"))
    for precision in ("bf16", "fp16"):  # "auto" is by the GPU, and bf16 wins over fp16
        value = config.given(precision)
        is_open = not isinstance(value, bool) or (precision == "fp16" and config.given("bf16") is not False)
        config.implied[precision] = None if is_open else value
    config.implied["gradient_checkpointing"] = bool(config.get("gradient_checkpointing"))
    has_plain_default = not (config.get("rl") or config.get("unfrozen_parameters"))
    config.implied[REENTRANT] = config.get(REENTRANT, has_plain_default)
    for key in ("num_generations", "use_vllm", "max_completion_length"):
        _say(config, key, f"trl.{key}", config.get(f"trl.{key}"))


def translate(config: Config, ranks: int | None) -> Framework | None:
    framework = framework_of(config.values)
    bits = next((key for key in ("load_in_4bit", "load_in_8bit") if config.get(key) is True), None)
    _say(config, "quantizes", bits or "load_in_4bit", bool(bits))
    if framework == "LLaMA-Factory":
        _llama_factory(config)
    elif framework == "ms-swift":
        _swift(config, ranks)
    elif framework == "axolotl":
        _axolotl(config)
    return framework
