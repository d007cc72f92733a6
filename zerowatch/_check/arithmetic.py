"""Batch sizes that do not add up, and epochs that end on a short accumulation window."""

from __future__ import annotations

import math
from collections.abc import Iterator

from zerowatch._check.job import Job, whole
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.wording import either, upgrade
from zerowatch._faults import short_window_step

_TOTAL, _MICRO, _ACCUMULATION = "train_batch_size", "train_micro_batch_size_per_gpu", "gradient_accumulation_steps"
# DeepSpeed's key -> the trainer's. transformers refuses a fixed value that differs from its own.
_SHARED = {
    _MICRO: "per_device_train_batch_size",
    _ACCUMULATION: _ACCUMULATION,
    "gradient_clipping": "max_grad_norm",
    "optimizer.params.lr": "learning_rate",
    "optimizer.params.weight_decay": "weight_decay",
    "bf16.enabled": "bf16",
    "fp16.enabled": "fp16",
}


def _total(job: Job) -> Iterator[Finding]:
    total = whole(job.deepspeed.get(_TOTAL))
    if total is None:
        return
    has_accumulation = job.trainer.values or whole(job.deepspeed.get(_ACCUMULATION))
    factors = {
        "micro-batch": job.micro_batch,
        "accumulation": job.accumulation if has_accumulation else None,
        "ranks": job.ranks,
    }
    known = {name: factor for name, factor in factors.items() if factor}
    product = math.prod(known.values())
    if total != product if len(known) == len(factors) else total % product:
        yield Finding(
            f"{_TOTAL} is {total}, which is not {'' if len(known) == len(factors) else 'a multiple of '}{product}",
            symptom="batch-config-mismatch",
            sites=[job.deepspeed.site(_TOTAL)],
            evidence=[
                "It must be the micro-batch times the accumulation times the ranks. Here: "
                f"{', '.join(f'{name} {factor}' for name, factor in known.items())}."
            ],
            fix=f'leave {_TOTAL} out, or under a trainer set it to "auto"',
        )


def _as_number(value: object) -> object:
    try:
        return float(value) if isinstance(value, str) else value  # YAML reads 1e-5 as text
    except ValueError:
        return value


def _disagreements(job: Job) -> Iterator[Finding]:
    for ours, theirs in _SHARED.items():
        fixed, argument = job.deepspeed.get(ours, "auto"), job.trainer.get(theirs)
        if fixed != "auto" and argument is not None and fixed != _as_number(argument):
            yield Finding(
                f"{ours} is {fixed!r} for DeepSpeed, and {theirs} is {argument!r} for the trainer",
                symptom="batch-config-mismatch",
                sites=[job.deepspeed.site(ours), job.trainer.site(theirs)],
                fix=f'set {ours} to "auto"',
            )


def _generations(job: Job) -> Iterator[Finding]:
    each = whole(job.trainer.get("num_generations"))
    is_overridden = job.trainer.get("generation_batch_size") or job.trainer.get("steps_per_generation")
    if not (each and job.ranks and job.micro_batch and job.is_from("trl", "0.15.0")) or is_overridden:
        return
    batch = job.micro_batch * job.ranks * (job.accumulation if job.is_from("trl", "0.17.0") else 1)
    if batch % each:
        yield Finding(
            f"a generation batch of {batch} does not divide into groups of {each}",
            confidence="likely",
            sites=[job.trainer.site("num_generations")],
            evidence=["TRL refuses that when the trainer is built."],
            fix=f"make num_generations a divisor of {batch}",
        )


def _batches_per_epoch(job: Job) -> int | None:
    if not (job.rows and job.ranks and job.micro_batch):
        return None
    repeats = whole(job.trainer.get("num_generations")) if job.is_from("trl", "0.15.0") else None
    per_batch = job.micro_batch * job.ranks
    rows = job.rows * (repeats or 1)
    return rows // per_batch if job.trainer.get("dataloader_drop_last") is True else -(-rows // per_batch)


def _short_window(job: Job) -> Iterator[Finding]:
    accumulation = job.accumulation
    has_whole_windows = job.generates and job.is_from("trl", "0.16.0")  # its sampler drops the rest
    if job.stage is None or accumulation == 1 or not job.is_before("accelerate", "1.8.0") or has_whole_windows:
        return
    batches = _batches_per_epoch(job)
    if batches is None:
        job.notes.append(
            "to check for a short accumulation window, give --dataset-size, --ranks and the micro-batch size"
        )
        return
    epochs = _as_number(job.trainer.get("num_train_epochs", 3))
    planned = math.ceil((epochs if isinstance(epochs, int | float) else 3) * max(batches // accumulation, 1))
    trainer = {
        "batches_per_epoch": batches,
        "accumulation": accumulation,
        "step": 0,
        "max_steps": whole(job.trainer.get("max_steps")) or planned,
        "has_engine": True,
        "accelerate_sets_boundary": False,
        "steps_at_epoch_end": job.is_from("transformers", "4.46.0"),
    }
    if step := short_window_step(trainer):
        engine_config = job.deepspeed if job.deepspeed.values else job.accelerate
        yield Finding(
            f"the epoch's last accumulation window is short, so DeepSpeed will miss step {step}",
            cause="short-accumulation-window",
            severity="warning",
            confidence="likely",
            step=step,
            sites=[(job.trainer if job.trainer.get(_ACCUMULATION) else engine_config).site(_ACCUMULATION)],
            evidence=[
                f"{job.rows:,} rows make {batches:,} batches for each of {job.ranks} ranks, accumulated "
                f"{accumulation} at a time. "
                "Packing or filtering would change that count.",
                "Trainer counts the rest as a step and DeepSpeed does not. A gather of the weights after it fails.",
            ],
            fix=either(
                [
                    *upgrade(job.versions, "accelerate", "1.8.0"),
                    f"make the batches per epoch a multiple of {accumulation}",
                ]
            ),
        )


def findings(job: Job) -> Iterator[Finding]:
    for part in (_total, _disagreements, _generations, _short_window):
        yield from part(job)
