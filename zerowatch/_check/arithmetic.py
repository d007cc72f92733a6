"""Batch sizes that do not add up, and epochs that end on a short accumulation window."""

from __future__ import annotations

import math
from collections.abc import Iterator

from zerowatch._check.config import whole
from zerowatch._check.job import Job
from zerowatch._diagnose.causes.short_accumulation_window import CAUSE as SHORT_WINDOW
from zerowatch._diagnose.causes.short_accumulation_window import STEPS_AT_EPOCH_END, TRL_DROPS_THE_REST, will_miss
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._known.releases import Release
from zerowatch._known.warnings import short_accumulation_window as short_window

_REPEATS_PROMPTS = Release("trl", "0.15.0")  # its sampler gives each prompt num_generations times
_GENERATES_A_WINDOW = Release("trl", "0.17.0")
_TOTAL = "train_batch_size"
_MICRO = "train_micro_batch_size_per_gpu"
_ACCUMULATION = "gradient_accumulation_steps"
# DeepSpeed's key -> the trainer's, and its default. transformers refuses a fixed value that differs from its own.
_SHARED = {
    _MICRO: ("per_device_train_batch_size", 8),
    _ACCUMULATION: (_ACCUMULATION, 1),
    "gradient_clipping": ("max_grad_norm", 1.0),
    "optimizer.params.lr": ("learning_rate", None),
    "optimizer.params.weight_decay": ("weight_decay", 0.0),
    "optimizer.params.eps": ("adam_epsilon", 1e-8),
    "scheduler.params.warmup_max_lr": ("learning_rate", None),
    "bf16.enabled": ("bf16", False),
    "fp16.enabled": ("fp16", False),
}


def _total(job: Job) -> Iterator[Finding]:
    total = whole(job.deepspeed.get(_TOTAL))
    shares_batches = job.deepspeed.get("sequence_parallel_size") or job.deepspeed.get("tensor_parallel")
    if not total:
        return
    if shares_batches:
        job.scope.skip(_TOTAL, "with sequence or tensor parallelism, ranks share batches")
        return
    has_accumulation = job.trainer.values or whole(job.deepspeed.get(_ACCUMULATION))
    factors = {
        "micro-batch": job.micro_batch,
        "accumulation": job.accumulation if has_accumulation else None,
        "ranks": job.ranks,
    }
    known = {name: factor for name, factor in factors.items() if factor}
    product = math.prod(known.values())
    if len(known) == len(factors):
        fits = total == product
        expected = str(product)
        job.scope.add(_TOTAL)
    else:
        job.scope.skip(_TOTAL, "it takes --ranks, the micro-batch size and the accumulation")
        fits = total % product == 0
        expected = f"a multiple of {product}"
    if not fits:
        yield Finding(
            f"{_TOTAL} is {total}, which is not {expected}",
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
    trainer = job.trainer
    # The other frameworks, and TRL's trainers, have defaults of their own.
    has_plain_defaults = job.framework == "LLaMA-Factory" and "dist_config" not in trainer.values
    for ours, (theirs, default) in _SHARED.items():
        fixed = job.deepspeed.get(ours, "auto")
        argument = trainer.get(theirs)
        if trainer.get(f"{theirs}_full_eval") is True:
            argument = True
        is_default = argument is None
        if is_default and has_plain_defaults:
            argument = default
        is_open = argument is None or (isinstance(argument, str) and isinstance(_as_number(argument), str))
        if isinstance(fixed, str) and job.deepspeed.within and "e" in fixed:  # YAML reads 1e-5 as text
            fixed = _as_number(fixed)
        if fixed == "auto":
            continue
        if is_open:
            if trainer.values:
                job.scope.skip(f"whether {ours} agrees with the trainer", "these files do not give the trainer's value")
            continue
        job.scope.add("the values that DeepSpeed and the trainer both set")
        if fixed != _as_number(argument):
            yield Finding(
                f"{ours} is {fixed!r:.60} for DeepSpeed, and {trainer.name(theirs)} is {argument!r:.60}"
                f"{' by default' if is_default else ''} for the trainer",
                symptom="batch-config-mismatch",
                confidence="likely" if is_default else "established",
                sites=[job.deepspeed.site(ours), trainer.site(theirs)],
                fix=f'set {ours} to "auto"',
            )


def _generations(job: Job) -> Iterator[Finding]:
    each = whole(job.trainer.get("num_generations"))
    is_overridden = job.framework or job.trainer.get("generation_batch_size") or job.trainer.get("steps_per_generation")
    if not each or job.is_before(_REPEATS_PROMPTS):
        return
    if is_overridden:
        job.scope.skip("the generation batch", "only TRL's default one is worked out")
        return
    if not (job.ranks and job.micro_batch and job.is_from(_REPEATS_PROMPTS)):
        job.scope.skip("the generation batch", "it takes --ranks and the version of trl")
        return
    job.scope.add("the generation batch")
    batch = job.micro_batch * job.ranks * (job.accumulation if job.is_from(_GENERATES_A_WINDOW) else 1)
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
    repeats = whole(job.trainer.get("num_generations")) if job.is_from(_REPEATS_PROMPTS) else None
    per_batch = job.micro_batch * job.ranks
    rows = job.rows * (repeats or 1)
    return rows // per_batch if job.trainer.get("dataloader_drop_last") is True else -(-rows // per_batch)


def _short_window(job: Job) -> Iterator[Finding]:
    accumulation = job.accumulation
    has_whole_windows = job.generates and job.is_from(TRL_DROPS_THE_REST)
    if job.stage is None or accumulation == 1 or not job.has(short_window.RELEASES) or has_whole_windows:
        return
    batches = _batches_per_epoch(job)
    if batches is None:
        job.scope.skip("short accumulation windows", "it takes --dataset-size, --ranks and the micro-batch size")
        return
    job.scope.add("short accumulation windows")
    epochs = _as_number(job.trainer.get("num_train_epochs", 3))
    if not isinstance(epochs, int | float) or not 0 < epochs < 1e9:
        epochs = 3
    planned = math.ceil(epochs * max(batches // accumulation, 1))
    steps = range(1, (whole(job.trainer.get("max_steps")) or planned) + 1)
    steps_at_epoch_end = job.is_from(STEPS_AT_EPOCH_END)
    if step := short_window.missed_step(batches, accumulation, steps, steps_at_epoch_end):
        engine_config = job.deepspeed if job.deepspeed.values else job.accelerate
        yield Finding(
            will_miss(step),
            cause=SHORT_WINDOW.code,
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
            fix=short_window.fix(job.versions, accumulation),
        )


def findings(job: Job) -> Iterator[Finding]:
    for part in (_total, _disagreements, _generations, _short_window):
        yield from part(job)
