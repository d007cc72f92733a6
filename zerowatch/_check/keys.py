"""Keys that are refused, ignored or misspelt, and values of the wrong type."""

from __future__ import annotations

import difflib
import re
from collections.abc import Collection, Iterator, Mapping
from typing import Any

from zerowatch._check import schema
from zerowatch._check.config import Config, whole
from zerowatch._check.environment import installed_source
from zerowatch._check.job import Job
from zerowatch._diagnose.causes import config_rejected
from zerowatch._diagnose.causes.zero3_not_active import CAUSE as NOT_ACTIVE
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._known.releases import Release
from zerowatch._known.warnings import zero3_not_active

# Those that bear on ZeRO, and the commonest. A script can add any arguments of its own.
_TRAINER = """
    per_device_train_batch_size per_device_eval_batch_size gradient_accumulation_steps gradient_checkpointing
    gradient_checkpointing_kwargs activation_checkpointing activation_checkpointing_kwargs deepspeed num_generations
    num_generations_eval ds3_gather_for_generation dataloader_drop_last eval_accumulation_steps
    vit_gradient_checkpointing disable_gradient_checkpointing learning_rate lr_scheduler_type weight_decay
    max_grad_norm warmup_ratio num_train_epochs resume_from_checkpoint model_name_or_path
"""
_WORDS_FOR_SWITCHES = ("true", "false", "yes", "no", "on", "off", "t", "f", "y", "n", "0", "1", "0.0", "1.0")
_CHECKS_FRACTIONS = Release("deepspeed", "0.15.0")  # with pydantic 2
_WANTED = {
    "count": "a whole number",
    "switch": "true or false",
    "device": '"none", "cpu" or "nvme"',
    "section": "a section with keys",
}
_MOST_KEYS = 300


def _section(config: Config, path: str) -> dict[str, Any]:
    section = config.get(path) if path else config.values
    pairs = list(section.items())[:_MOST_KEYS] if isinstance(section, dict) else []
    return {str(key)[:200]: value for key, value in pairs}


def _closest(key: str, known: Collection[str], cutoff: float) -> str | None:
    return next(iter(difflib.get_close_matches(key.lower().replace("-", "_"), known, 1, cutoff)), None)


def _ignored(config: Config, dotted: str, meant: str | None, reader: str, fix: str | None = None) -> Finding:
    loses_stage_3 = meant == "zero_stage" and whole(config.get(dotted)) == 3
    return Finding(
        f"{dotted.rpartition('.')[2]} is not a key that is read{f'; {meant} is' if meant else ' here'}",
        cause=NOT_ACTIVE.code if loses_stage_3 else None,
        severity="warning",
        confidence="likely",
        sites=[config.site(dotted)],
        evidence=[reader],
        fix=f"write {meant}" if meant else fix or "remove it",
    )


def _refused(job: Job, config: Config, path: str, known: Mapping[str, schema.Key], is_open: bool) -> Iterator[Finding]:
    """An open section takes keys that it does not know."""
    library = config.kind
    version = job.versions.get(library)
    name = " ".join(filter(None, ["DeepSpeed" if library == "deepspeed" else library, version]))
    for key, value in _section(config, path).items():
        if value == "auto" and path in schema.SECTIONS:  # DeepSpeed drops those before it looks at the keys
            continue
        entry = known.get(key)
        meant = _closest(key, known, 0.7)
        is_sure = version is not None
        if entry is None:
            is_sure = job.is_before(schema.NEWER_THAN_KNOWN[library])
            if is_open or (not is_sure and not meant):
                continue
            fix = f"write {meant}" if meant else "remove it"
        elif entry.since and job.is_before(entry.since):
            fix = f"remove it; or {entry.since.upgrade(job.versions)}"
        elif entry.gone and job.is_from(entry.gone):
            fix = f"remove it: it is gone from {entry.gone.version} on"
        else:
            continue
        yield Finding(
            f"{name} has no key {key}{f' in {path}' if path else ''}",
            cause=config_rejected.CAUSE.code if library == "deepspeed" else None,
            severity="error" if is_sure else "warning",
            confidence="established" if is_sure else "likely",
            sites=[config.site(f"{path}.{key}".lstrip("."))],
            evidence=["It refuses that key as the job starts."],
            fix=fix,
        )


def _is_valid(job: Job, kind: schema.Type, value: Any) -> bool:
    if value is None or value == "auto" or kind == "other":
        return True
    if kind == "count":
        if isinstance(value, str):
            return bool(re.fullmatch(r"\s*\+?[\d_]+(\.0*)?\s*", value))
        if isinstance(value, float) and job.is_before(_CHECKS_FRACTIONS):
            return True
        return isinstance(value, int | float) and value >= 0 and value % 1 == 0
    if kind == "switch":
        return str(value).lower() in _WORDS_FOR_SWITCHES
    return value in ("none", "cpu", "nvme") if kind == "device" else isinstance(value, dict)


def _wrong_type(config: Config, dotted: str, value: Any, kind: schema.Type) -> Finding:
    is_prefetch = dotted.endswith("prefetch_bucket_size") and isinstance(value, float)
    return Finding(
        f"{dotted.rpartition('.')[2]} is {repr(value)[:60]}, and must be {_WANTED[kind]}",
        symptom="prefetch-bucket-float" if is_prefetch else None,
        cause=None if is_prefetch else config_rejected.CAUSE.code,
        sites=[config.site(dotted)],
        fix="round it" if isinstance(value, float) and kind == "count" else f"write {_WANTED[kind]}",
    )


def _deepspeed_sections(job: Job) -> Iterator[Finding]:
    config = job.deepspeed
    for path, known in schema.SECTIONS.items():
        section = config.get(path)
        is_old_switch = path == "zero_optimization" and isinstance(section, bool)
        if "." not in path and section is not None and not isinstance(section, dict) and not is_old_switch:
            yield _wrong_type(config, path, section, "section")
        if not path.startswith("zero") and not job.is_from(schema.CHECKS_PRECISION):
            continue
        yield from _refused(job, config, path, known, is_open=False)
        for key, value in _section(config, path).items():
            is_text_from_yaml = isinstance(value, str) and config.file and not config.file.is_json  # such as 1e9
            kind = known[key].type if key in known else "other"
            if not _is_valid(job, kind, value) and not (is_text_from_yaml and kind == "count"):
                yield _wrong_type(config, f"{path}.{key}", value, kind)


def _deepspeed_top(job: Job) -> Iterator[Finding]:
    config = job.deepspeed
    silently = "DeepSpeed ignores unknown keys at the top level without a word."
    stray = zero3_not_active.stray_stage_3(config.values) if job.stage != 3 else None
    if stray and not stray.startswith("zero_optimization."):
        yield Finding(
            f"DeepSpeed does not read {stray}, so the job would run stage {job.stage}",
            cause=NOT_ACTIVE.code,
            severity="warning",
            sites=[config.site(stray)],
            evidence=[silently],
            fix=zero3_not_active.CORRECT_THE_KEY,
        )
    yield from _refused(job, config, "", schema.TOP, is_open=True)
    constants = installed_source("deepspeed", "runtime/constants.py") or ""
    for key in _section(config, ""):
        if key in schema.TOP or f'"{key}"' in constants or key == (stray or "").partition(".")[0]:
            continue
        if key in schema.SECTIONS["zero_optimization"]:
            yield _ignored(config, key, None, silently, "move it into zero_optimization")
        elif meant := _closest(key, schema.TOP, 0.85):
            yield _ignored(config, key, meant, silently)


def _accelerate(job: Job) -> Iterator[Finding]:
    config = job.accelerate
    if not config.within and config.get("compute_environment") != "AMAZON_SAGEMAKER":
        yield from _refused(job, config, "", schema.ACCELERATE, is_open=False)
    of_deepspeed = {*schema.TOP, *schema.SECTIONS["zero_optimization"]}
    for key in _section(config, "deepspeed_config"):
        if key in schema.ACCELERATE_DEEPSPEED or key in schema.ACCELERATE:
            continue
        meant = None if key in of_deepspeed else _closest(key, schema.ACCELERATE_DEEPSPEED, 0.75)
        if key.endswith("gather_16bit_weights_on_model_save"):
            meant = "zero3_save_16bit_model"
        fix = "put it in a DeepSpeed file, and name that as deepspeed_config_file" if key in of_deepspeed else None
        finding = _ignored(config, f"deepspeed_config.{key}", meant, "accelerate uses its default instead.", fix)
        if config.get(f"deepspeed_config.{key}") == "auto":  # it asks for nothing
            finding.severity = "info"
        yield finding


def _note_scope(job: Job, config: Config, name: str) -> None:
    if not config.values or config.get("compute_environment") == "AMAZON_SAGEMAKER":
        return
    job.scope.add(f"{name}'s keys")
    if not job.is_before(schema.NEWER_THAN_KNOWN[config.kind]):
        job.scope.skip(f"keys that {name} may lack", "its version is unknown, or newer than zerowatch's list")


def findings(job: Job) -> Iterator[Finding]:
    _note_scope(job, job.deepspeed, "DeepSpeed")
    _note_scope(job, job.accelerate, "accelerate")
    if job.trainer.values:
        job.scope.skip("the trainer's less common keys", "a script can add its own")
    yield from _deepspeed_top(job)
    yield from _deepspeed_sections(job)
    if parameters := schema.SCHEDULERS.get(str(job.deepspeed.get("scheduler.type"))):
        yield from _refused(job, job.deepspeed, "scheduler.params", parameters, is_open=False)
    yield from _accelerate(job)
    for key in _section(job.trainer, ""):
        if key not in _TRAINER.split() and (meant := _closest(key, _TRAINER.split(), 0.9)):
            if key.endswith(f"_{meant}") or key.startswith(f"{meant}_"):  # such as lora_weight_decay
                continue
            yield _ignored(job.trainer, key, meant, "The trainer refuses it, or uses its default.")
