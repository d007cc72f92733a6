"""For a job that is only a configuration: the framework's setting behind a finding."""

from __future__ import annotations

from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.wording import some

_NAMES = {"llamafactory": "LLaMA-Factory", "swift": "ms-swift", "trl": "TRL"}
_REENTRANT = 'gradient_checkpointing_kwargs: {"use_reentrant": true}'
_WINDOWS = "gradient_accumulation_steps and per_device_train_batch_size"
_STREAM = "streaming: false, or max_steps"
# cause -> package -> what to set
_SETTINGS = {
    "released-during-recompute": {"llamafactory": "use_reentrant_gc: true", "swift": _REENTRANT, "trl": _REENTRANT},
    "short-accumulation-window": dict.fromkeys(_NAMES, _WINDOWS),
    "synced-generation-without-cache": {
        "llamafactory": "disable_gradient_checkpointing: true",
        "swift": "gradient_checkpointing: false",
        "trl": "gradient_checkpointing: false",
    },
    "uneven-batches": {"llamafactory": _STREAM, "swift": _STREAM},
    "zero3-not-active": dict.fromkeys(_NAMES, "deepspeed, and the file that it names"),
}


def add_setting(finding: Finding) -> None:
    site = next((site for site in finding.sites if site.framework), None)
    if site is None or site.framework is None:
        return
    name = _NAMES.get(site.framework, site.framework)
    if setting := _SETTINGS.get(finding.cause or "", {}).get(site.framework):
        finding.fix += f". In {name}'s configuration, that is {setting}"
    elif site.settings:
        noun = "setting" if len(site.settings) == 1 else "settings"
        finding.evidence.append(f"{name} came to that line by its {noun} {some(site.settings, 6)}.")
