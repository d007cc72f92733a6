"""Loads the model that the job has saved, as its user will: in one process, without DeepSpeed."""

from __future__ import annotations

import importlib
import json
import sys
from pathlib import Path

from zerowatch._overrides.trial import current, give_up, own_work, report


def _problem(folder: Path) -> str | None:
    transformers = importlib.import_module("transformers")
    if (folder / "adapter_model.safetensors").exists():
        from safetensors.torch import load_file

        empty = [name for name, weight in load_file(folder / "adapter_model.safetensors").items() if not weight.numel()]
        return f"{len(empty)} of its weights are empty, such as {empty[0]}" if empty else None
    config = transformers.AutoConfig.from_pretrained(folder)
    _, loaded = getattr(transformers, config.architectures[0]).from_pretrained(folder, output_loading_info=True)
    missing = sorted(loaded["missing_keys"])
    return f"it lacks {len(missing)} weights, such as {missing[0]}" if missing else None


def _can_load(folder: Path) -> bool:
    files = [file for pattern in ("*.safetensors", "pytorch_model*.bin") for file in folder.glob(pattern)]
    if not any(file.stat().st_mtime >= current().plan.began for file in files):
        report(
            "skipped",
            "a load of the saved model: without stage3_gather_16bit_weights_on_model_save, only shards are saved",
        )
        return False
    if (folder / "adapter_model.safetensors").exists():
        return True
    config = folder / "config.json"
    names = json.loads(config.read_text()).get("architectures") if config.exists() else None
    if names and hasattr(importlib.import_module("transformers"), names[0]):
        return True
    report("skipped", "a load of the saved model, which is of no class of transformers")
    return False


def load_saved(name: str) -> None:
    folder = Path(name)
    if not _can_load(folder):
        return
    try:
        problem = _problem(folder)
    except Exception as error:
        problem = f"loading it raised {type(error).__name__}: {error}"
    if problem:
        report("unloadable", problem, folder=name)
    else:
        report("stage", "load")


@own_work("loading the saved model")
def fingerprint_saved(name: str) -> None:
    importlib.import_module("zerowatch._overrides.conditions")
    transformers = importlib.import_module("transformers")
    if not Path(name, "adapter_config.json").exists():
        model = getattr(transformers, transformers.AutoConfig.from_pretrained(name).architectures[0]).from_pretrained(
            name
        )
    else:
        peft = importlib.import_module("peft")
        base = peft.PeftConfig.from_pretrained(name).base_model_name_or_path
        loaded = (report for report in current().plan.reports() if report.kind == "model" and report.text == base)
        if (known := next(loaded, None)) is None:
            give_up("the model under the adapter did not come from from_pretrained")
        model = getattr(transformers, known.facts["class_"]).from_pretrained(base)
        model = peft.PeftModel.from_pretrained(model, name)
    sys.modules["zerowatch._overrides.fingerprinting"].record_output(model)
