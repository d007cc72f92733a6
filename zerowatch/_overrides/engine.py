"""Fits DeepSpeed's configuration to two ranks and a small model. Its decisions stay those of the full size."""

from __future__ import annotations

import copy
import os
from typing import Any

from zerowatch._overrides.models import full_elements, widths
from zerowatch._overrides.trial import current, on_import, override, own_work, report

_LARGEST_BUCKET = 5_000_000


def is_replaced(key: str, value: Any) -> bool:
    is_large = key == "reduce_bucket_size" and isinstance(value, int | float) and value >= _LARGEST_BUCKET
    return not current().plan.is_full_size and (is_large or key.startswith("zero_quantized"))


def _fit_batch(config: dict[str, Any]) -> None:
    """A total that does not fit the real ranks is left as it is, so that DeepSpeed refuses it here too."""
    total = config.get("train_batch_size")
    if type(total) is not int:
        return
    real_ranks = current().real_ranks
    ranks = int(os.environ["WORLD_SIZE"])
    parts = [config.get(key) for key in ("train_micro_batch_size_per_gpu", "gradient_accumulation_steps")]
    micro, accumulation = parts
    if type(micro) is int and type(accumulation) is int:
        if total == micro * accumulation * real_ranks:
            config["train_batch_size"] = micro * accumulation * ranks
    elif total % real_ranks == 0:
        config["train_batch_size"] = total // real_ranks * ranks


@own_work("fitting DeepSpeed's configuration")
def _fit_memory(zero: dict[str, Any]) -> None:
    if not isinstance(zero.get("reduce_bucket_size"), str):
        zero["reduce_bucket_size"] = min(int(zero.get("reduce_bucket_size", _LARGEST_BUCKET)), _LARGEST_BUCKET)
    for section in ("offload_optimizer", "offload_param"):
        offload = zero.get(section)
        if isinstance(offload, dict):
            offload["pin_memory"] = False
            if offload.get("device") == "nvme":
                report("replaced", "offload to NVMe by offload to the CPU")
                offload["device"] = "cpu"
    if "zero_hpz_partition_size" in zero:
        zero["zero_hpz_partition_size"] = min(int(zero["zero_hpz_partition_size"]), int(os.environ["WORLD_SIZE"]))
    for key in ("zero_quantized_weights", "zero_quantized_gradients", "zero_quantized_nontrainable_weights"):
        if zero.pop(key, False):
            report("replaced", "ZeRO++'s quantised collectives by plain ones")


@on_import("deepspeed.runtime.config")
def _config(module: Any) -> None:
    @override(module.DeepSpeedConfig, "_initialize_params")
    def _(original: Any, reader: Any, config: dict[str, Any]) -> None:
        fitted = copy.deepcopy(config)
        _fit_batch(fitted)
        if isinstance(fitted.get("zero_optimization"), dict) and not current().plan.is_full_size:
            _fit_memory(fitted["zero_optimization"])
        original(reader, fitted)


@on_import("deepspeed.runtime.zero.parameter_offload")
def _persistence(module: Any) -> None:
    @override(module.DeepSpeedZeRoOffload, "mark_persistent_parameters")
    def _(original: Any, offload: Any, threshold: int, *args: Any) -> Any:
        """Nearly every weight of a miniature is small enough to stay whole, which would hide most faults."""
        if not widths:
            return original(offload, threshold, *args)
        threshold = next((10 * full for small, full in widths if threshold == 10 * small), threshold)  # it was "auto"
        sizes = {weight: weight.ds_numel for weight in offload.module.parameters()}
        try:
            for weight, size in sizes.items():
                weight.ds_numel = full_elements(weight, size)
                weight.ds_persist = False
            return original(offload, threshold, *args)
        finally:
            for weight, size in sizes.items():
                weight.ds_numel = size
