"""Known-bad combinations of versions, reported only where the configuration will run into them."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._check.job import Job
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import some
from zerowatch._known.causes import (
    misplaced_input,
    released_during_recompute,
    renumbered_while_recording,
    synced_generation_without_cache,
)
from zerowatch._known.releases import either
from zerowatch._known.symptoms import (
    cross_device,
    empty_param_group,
    hook_version_skew,
    no_sync_incompatible,
    prefetch_bucket_float,
)


def _installed(job: Job, *libraries: str) -> str:
    return some([f"{name} {job.versions[name]}" for name in libraries if name in job.versions])


def _generation_without_cache(job: Job) -> Iterator[Finding]:
    known = synced_generation_without_cache
    uses_vllm = job.trainer.get("use_vllm") is True
    # While vLLM runs in the trainer's process, turning it off is the usual escape from its troubles.
    may_generate = not uses_vllm or job.is_before(misplaced_input.VLLM_BECOMES_A_SERVER)
    if not (may_generate and job.checkpoints_activations and job.has(known.UNDER_TRL)) or job.ranks == 1:
        return
    summary = "generation will crash in the rotary embedding on the rank that finishes first"
    evidence = [
        f"With {_installed(job, 'trl', 'transformers')}, gradient checkpointing stays on in generate and turns the "
        "KV cache off."
    ]
    if uses_vllm:
        summary = f"without vLLM, {summary}"
        evidence.append("use_vllm avoids this only for as long as it stays on.")
    yield Finding(
        summary,
        symptom="generate-off-by-one",
        cause=known.CAUSE.code,
        severity="warning",
        confidence="possible" if uses_vllm else "likely",
        sites=[job.trainer.site("gradient_checkpointing")],
        evidence=evidence,
        fix=known.fix_in_configuration(job.versions),
    )


def _generation(job: Job) -> Iterator[Finding]:
    trainer, versions = job.trainer, job.versions
    uses_vllm = trainer.get("use_vllm") is True
    gathers = trainer.get("ds3_gather_for_generation") is not False and not uses_vllm
    if uses_vllm and job.has(misplaced_input.VLLM_IN_TRAINER):
        yield Finding(
            "vLLM will make its warm-up input on another GPU than its model's",
            symptom="cross-device",
            cause=misplaced_input.CAUSE.code,
            severity="warning",
            confidence="likely",
            sites=[trainer.site("use_vllm")],
            fix=either(misplaced_input.VLLM_FIXED_IN.upgrade(versions)),
        )
    if gathers and job.has(hook_version_skew.RENAMED_METHOD):
        yield Finding(
            "TRL will call a method that this DeepSpeed has renamed",
            symptom="hook-version-skew",
            confidence="likely",
            evidence=[f"Installed: {_installed(job, 'trl', 'deepspeed')}."],
            fix=either(hook_version_skew.RENAMED_METHOD.upgrades(versions), hook_version_skew.LAST_WITH_THE_OLD_NAME),
        )
    if gathers and job.uses_peft and job.accumulation == 1 and job.has(renumbered_while_recording.IN_A_PEFT_TRAINER):
        yield Finding(
            "the second step will raise `pop from an empty deque`",
            symptom="empty-deque",
            cause=renumbered_while_recording.CAUSE.code,
            severity="warning",
            confidence="likely",
            sites=[trainer.site("use_peft")],
            evidence=[
                "With PEFT and no accumulation, TRL registers the hooks again while the first trace is half recorded."
            ],
            fix=renumbered_while_recording.fix_in_configuration(versions),
        )


def _stage_3(job: Job) -> Iterator[Finding]:
    is_non_reentrant = job.trainer.get("gradient_checkpointing_kwargs.use_reentrant") is False
    if (
        job.uses_peft
        and job.checkpoints_activations
        and is_non_reentrant
        and job.is_before(released_during_recompute.FIXED_IN)
    ):
        yield Finding(
            "backward will recompute with frozen weights that have been released",
            symptom="recompute-empty-param",
            cause=released_during_recompute.CAUSE.code,
            severity="warning",
            confidence="possible",
            sites=[job.trainer.site("gradient_checkpointing_kwargs.use_reentrant")],
            fix=released_during_recompute.fix_in_configuration(job.versions),
        )
    if job.offloads and job.has(cross_device.OFFLOAD_REGRESSION):
        yield Finding(
            "with offload, this DeepSpeed mixes devices when it clips gradients",
            symptom="cross-device",
            severity="warning",
            confidence="likely",
            fix=either(cross_device.OFFLOAD_REGRESSION.upgrades(job.versions)),
        )
    is_auto = job.deepspeed.get("zero_optimization.stage3_prefetch_bucket_size") == "auto"
    if is_auto and job.has(prefetch_bucket_float.AUTO_IS_A_FRACTION):
        yield Finding(
            '"auto" will be filled in with a fraction, which this DeepSpeed refuses',
            symptom="prefetch-bucket-float",
            severity="warning",
            confidence="likely",
            sites=[job.deepspeed.site("zero_optimization.stage3_prefetch_bucket_size")],
            fix=either(prefetch_bucket_float.AUTO_IS_A_FRACTION.upgrades(job.versions), "set a whole number"),
        )


def findings(job: Job) -> Iterator[Finding]:
    if job.stage == 3:
        if job.generates:
            yield from _generation_without_cache(job)
            yield from _generation(job)
        yield from _stage_3(job)
    if job.stage in (2, 3) and job.accumulation > 1 and job.has(no_sync_incompatible.UNDER_A_TRAINER):
        yield Finding(
            "Trainer will enter no_sync to accumulate gradients, which this DeepSpeed refuses",
            symptom="no-sync-incompatible",
            confidence="likely",
            evidence=[f"Installed: {_installed(job, 'transformers', 'accelerate', 'deepspeed')}."],
            fix=either(
                no_sync_incompatible.UNDER_A_TRAINER.upgrades(job.versions),
                f"use deepspeed {no_sync_incompatible.LAST_THAT_ALLOWS_IT}",
            ),
        )
    has_own_optimizer = bool(job.deepspeed.get("optimizer"))
    if job.stage and job.uses_peft and not has_own_optimizer and job.has(empty_param_group.UNDER_A_TRAINER):
        yield Finding(
            "LoRA leaves a parameter group empty, and this torch's scheduler will trip on it",
            symptom="empty-param-group",
            severity="warning",
            confidence="possible",
            sites=[job.trainer.site("use_peft")],
            fix=empty_param_group.FIX_IN_CONFIGURATION,
        )
