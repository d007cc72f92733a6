"""A setting of the trainer's or the script's is not what the engine does."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from zerowatch._format import notes
from zerowatch._known.advice import Advice, Change
from zerowatch._known.warning import EarlyWarning, LiveJob

_DEFAULTS = {"max_grad_norm": 1.0, "weight_decay": 0.0, "adam_beta1": 0.9, "adam_beta2": 0.999, "adam_epsilon": 1e-8}
# Trainer's argument -> the field of a group, and the key of DeepSpeed's optimizer
_HYPERPARAMETERS = {
    "weight_decay": ("weight_decay", "weight_decay"),
    "adam_beta1": ("beta1", "betas"),
    "adam_beta2": ("beta2", "betas"),
    "adam_epsilon": ("epsilon", "eps"),
}
_SCHEDULES = {"WarmupLR": "constant", "WarmupDecayLR": "linear", "WarmupCosineLR": "cosine"}


class Ignored(NamedTuple):
    what: str
    why: str
    fix: Advice
    is_default: bool = False  # nobody chose it


@dataclass
class Request:
    """What a job had asked for by one of an engine's first updates, and what that did."""

    done: notes.Updates
    config: Mapping[str, Any]
    trainer: Mapping[str, Any]  # its arguments
    clip_call: notes.ClipCall | None
    accelerator: notes.Accelerator | None

    @classmethod
    def of(cls, done: notes.Updates, engine: notes.Engine, latest: Mapping[type[notes.Note], Any]) -> Request:
        trainer = latest.get(notes.Trainer) if done.has_trainer else None
        arguments = trainer.settings if trainer else {}
        return cls(done, engine.config, arguments, latest.get(notes.ClipCall), latest.get(notes.Accelerator))

    def params(self, section: str) -> Mapping[str, Any]:
        return (self.config.get(section) or {}).get("params") or {}


def _set(path: str, value: str | float) -> Advice:
    shown = f'"{value}"' if isinstance(value, str) else f"{value:g}"
    return Advice(f"set {path} to {shown} in the DeepSpeed configuration", Change("deepspeed", path, value))


def _remove(section: str) -> Advice:
    text = f"remove the {section} section from the DeepSpeed configuration, so that the trainer builds its own"
    return Advice(text, Change("deepspeed", section, None))


def _clipping(request: Request) -> Iterator[Ignored]:
    done = request.done.clipping
    does = f"clips at {done:g}" if done else "does not clip"
    has_key = "gradient_clipping" in request.config
    source = "DeepSpeed clips by its own gradient_clipping alone" + (
        "." if has_key else ", and the configuration has none."
    )
    asked = request.trainer.get("max_grad_norm")
    if asked is not None and max(asked, 0) != done and not (asked == _DEFAULTS["max_grad_norm"] and has_key):
        what = f"max_grad_norm={asked:g} is ignored: the engine {does}"
        yield Ignored(what, source, _set("gradient_clipping", "auto"), asked == _DEFAULTS["max_grad_norm"])
    call = request.clip_call
    if call and not request.trainer and call.max_norm != done and call.max_norm < 1e6:  # higher only reads the norm
        what = f"clip_grad_norm_ with max_norm={call.max_norm:g} is ignored: the engine {does}"
        yield Ignored(what, source, _set("gradient_clipping", call.max_norm))


def _accumulation(request: Request) -> Iterator[Ignored]:
    done = request.done.accumulation
    asked = request.trainer.get("gradient_accumulation_steps")
    if not request.trainer and request.accelerator:
        asked = request.accelerator.accumulation
    # A newer accelerate tells the engine where each window ends, whatever the configuration says.
    if asked and asked not in (1, done) and max(request.done.backwards) == done:
        yield Ignored(
            f"gradient_accumulation_steps={asked} is ignored: the engine accumulates {done}",
            "accelerate prefers the number in the DeepSpeed configuration.",
            _set("gradient_accumulation_steps", "auto"),
        )


def _optimizer(request: Request) -> Iterator[Ignored]:
    if not (request.trainer and request.config.get("optimizer") and request.done.groups):
        return
    why = "The DeepSpeed configuration has an optimizer section, so DeepSpeed builds the optimizer from that alone."
    kind = str(request.config["optimizer"].get("type"))
    optim = str(request.trainer.get("optim", "adamw"))
    if not re.fullmatch(r"adamw(_(hf|torch|torch_fused|apex_fused))?", optim) and optim != kind.lower():
        yield Ignored(f"optim={optim} is ignored: the engine runs {kind}", why, _remove("optimizer"))
    given = request.params("optimizer")
    if "lr" not in given and "warmup_max_lr" not in request.params("scheduler"):
        what = f"learning_rate={request.trainer.get('learning_rate')} is ignored: the engine has its default rate"
        yield Ignored(what, why, _set("optimizer.params.lr", "auto"))
    for argument, (field, key) in _HYPERPARAMETERS.items():
        asked = request.trainer.get(argument, _DEFAULTS[argument])
        done = [getattr(group, field) for group in request.done.groups]
        if asked != _DEFAULTS[argument] and asked not in done and done[0] is not None and key not in given:
            what = f"{argument}={asked:g} is ignored: the engine uses {done[0]:g}"
            yield Ignored(what, why, _set(f"optimizer.params.{key}", "auto"))


def _schedule(request: Request) -> Iterator[Ignored]:
    if not (request.trainer and request.config.get("scheduler")):
        return
    why = "The DeepSpeed configuration has a scheduler section, so DeepSpeed builds the schedule from that alone."
    kind = str(request.config["scheduler"].get("type"))
    asked = str(request.trainer.get("lr_scheduler_type", "linear"))
    if asked != "linear" and asked.partition("_")[0] != _SCHEDULES.get(kind):
        yield Ignored(f"lr_scheduler_type={asked} is ignored: the engine runs {kind}", why, _remove("scheduler"))
    is_warmed = request.trainer.get("warmup_steps") or request.trainer.get("warmup_ratio")
    if is_warmed and kind in _SCHEDULES and "warmup_num_steps" not in request.params("scheduler"):
        what = "the trainer's warm-up is ignored: the engine warms up for its default 1,000 steps"
        yield Ignored(what, why, _set("scheduler.params.warmup_num_steps", "auto"))


def _precision(request: Request) -> Iterator[Ignored]:
    for argument, asked in (("bf16", "bfloat16"), ("fp16", "float16")):
        if request.trainer.get(argument) and request.done.precision not in (asked, "autocast"):
            what = f"{argument}=True is ignored: the engine computes in {request.done.precision}"
            why = "The engine takes its precision from the DeepSpeed configuration alone."
            yield Ignored(what, why, _set(f"{argument}.enabled", "auto"))


def ignored(request: Request) -> list[Ignored]:
    return [each for check in (_clipping, _accumulation, _optimizer, _schedule, _precision) for each in check(request)]


def warn(note: notes.Note, job: LiveJob) -> EarlyWarning | None:
    engine = job.latest.get(notes.Engine)
    if not (isinstance(note, notes.Updates) and isinstance(engine, notes.Engine) and engine.engine == note.engine):
        return None
    chosen = (each for each in ignored(Request.of(note, engine, job.latest)) if not each.is_default)
    return next((EarlyWarning(note, each.what, each.fix) for each in chosen), None)
