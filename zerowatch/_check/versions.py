"""Known-bad combinations of versions, reported only where the configuration will run into them."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from zerowatch._check.frameworks import REENTRANT
from zerowatch._check.job import Job
from zerowatch._diagnose.causes import (
    misplaced_input,
    released_during_recompute,
    renumbered_while_recording,
    silent_upstream_bug,
    synced_generation_without_cache,
)
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import some
from zerowatch._known import silent_bugs
from zerowatch._known.advice import either
from zerowatch._known.releases import Release, Releases, Versions
from zerowatch._known.symptom import SymptomCode
from zerowatch._known.symptoms import (
    cross_device,
    dtype_mismatch,
    empty_param_group,
    hook_version_skew,
    no_sync_incompatible,
    prefetch_bucket_float,
    recompute_empty_param,
    upstream_bug,
)

_OF_PREFERENCES = {"beta", "max_prompt_length", "desirable_weight", "center_rewards_coefficient", "ld_alpha"}
_OF_SFT = {"packing", "dataset_text_field", "assistant_only_loss", "completion_only_loss", "max_seq_length"}
_COMPILES_NO_FROZEN = Releases(fixed_in=(Release("deepspeed", "0.19.6"),))
_OFFLOAD_OF_ACCELERATE = "deepspeed_config.offload_optimizer_device"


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
    trainer = job.trainer
    versions = job.versions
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
            fix=either(cross_device.VLLM_FIXED_IN.upgrade(versions)),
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


def _is_sft(job: Job) -> bool | None:
    if job.generates or job.trainer.values.keys() & _OF_PREFERENCES:
        return False
    return True if job.trainer.values.keys() & _OF_SFT else None


def _frozen_recompute(job: Job) -> Iterator[Finding]:
    known = released_during_recompute
    if not (job.uses_peft and job.checkpoints_activations and job.is_before(recompute_empty_param.FIXED_IN)):
        return
    given = job.trainer.get(REENTRANT)
    is_reentrant = _is_reentrant_under_trl(given, _is_sft(job), job.versions) if job.is_under_trl else given
    if is_reentrant:
        return
    evidence = ["With these versions, use_reentrant is false unless it is set."] if given is None else []
    if is_reentrant is None:
        evidence.append("SFTTrainer is safe, since it sets use_reentrant itself.")
    yield Finding(
        "backward will recompute with frozen weights that have been released",
        symptom="recompute-empty-param",
        cause=known.CAUSE.code,
        severity="info" if is_reentrant is None else "warning",
        confidence="possible",
        sites=[job.trainer.site("gradient_checkpointing" if given is None else REENTRANT)],
        evidence=evidence,
        fix=either(f"set {job.trainer.name(REENTRANT)} to true", recompute_empty_param.FIXED_IN.upgrade(job.versions)),
    )


def _is_reentrant_under_trl(given: bool | None, is_sft: bool | None, versions: Versions) -> bool | None:
    """The value in effect with PEFT and ZeRO-3. None if that hangs on which trainer it is, which is not known."""
    if given or Release("trl", "1.9").is_reached_by(versions):
        return True
    if Release("trl", "0.28").is_reached_by(versions):
        return is_sft
    defaults_to_false = (Release("trl", "0.27"), Release("transformers", "5"))
    return given is None and not any(release.is_reached_by(versions) for release in defaults_to_false)


def _regression(
    job: Job, summary: str, symptom: SymptomCode, releases: Releases, otherwise: str | None = None
) -> Finding:
    libraries = dict.fromkeys(release.library for release in (*releases.since, *releases.fixed_in))
    return Finding(
        summary,
        symptom=symptom,
        severity="warning",
        confidence="likely",
        evidence=[f"Installed: {_installed(job, *libraries)}."],
        fix=either(releases.upgrades(job.versions), otherwise),
    )


def _regressions(job: Job) -> Iterator[Finding]:
    is_16_bit = job.trainer.get("bf16") is not False or job.trainer.get("fp16")
    if job.uses_peft and is_16_bit and job.has(dtype_mismatch.LORA_REGRESSION):
        summary = "float32 adapters will be gathered with a 16-bit base, and their dtypes will clash"
        releases = dtype_mismatch.LORA_REGRESSION
        advice = dtype_mismatch.CAST_THE_ADAPTERS
        finding = _regression(job, summary, dtype_mismatch.SYMPTOM.code, releases, advice)
        if job.is_under_trl and job.is_from(dtype_mismatch.TRL_CASTS_THEM):
            finding.severity = "info"
            finding.confidence = "possible"
            finding.summary = f"unless a trainer of TRL's casts them, as this release's do, {summary}"
        yield finding
    for releases in (hook_version_skew.NEEDS_NEWER_TORCH, hook_version_skew.COUNTS_WRONGLY):
        if job.has(releases):
            summary = "in backward, this DeepSpeed uses parts of torch that this torch lacks"
            yield _regression(job, summary, hook_version_skew.SYMPTOM.code, releases)
    for bug in upstream_bug.BUGS:
        value = bug.setting and job.deepspeed.get(bug.setting, job.trainer.get(bug.setting))
        is_on = value is True or (value and value not in (1, "auto"))
        if is_on and job.has(bug.releases):
            summary = f"this release is known to fail when {bug.condition}"
            finding = _regression(job, summary, upstream_bug.SYMPTOM.code, bug.releases, bug.fix)
            yield replace(finding, confidence="possible")


def _frozen_deepcompile(job: Job) -> Iterator[Finding]:
    if job.deepspeed.get("compile.deepcompile") is True and job.uses_peft and job.has(_COMPILES_NO_FROZEN):
        yield Finding(
            "this release's DeepCompile raises KeyError on a frozen weight",
            symptom=upstream_bug.SYMPTOM.code,
            confidence="likely",
            sites=[job.deepspeed.site("compile.deepcompile"), job.trainer.site("use_peft")],
            evidence=["It looks for a gradient of every weight, and an adapter leaves the model's own frozen."],
            fix=either(_COMPILES_NO_FROZEN.upgrades(job.versions), "turn deepcompile off"),
        )


def _silent_bugs(job: Job) -> Iterator[Finding]:
    setup = silent_bugs.Setup(job.deepspeed.values, job.accumulation, has_trainer=bool(job.trainer.values))
    setup.has_loaded = bool(job.trainer.get("resume_from_checkpoint"))
    setup.has_uneven_weight = job.ranks != 1
    if (optimizer := job.trainer.get("optim")) and job.deepspeed.get("zero_force_ds_cpu_optimizer") is not False:
        is_offloaded = job.zero("offload_optimizer.device") or job.accelerate.get(_OFFLOAD_OF_ACCELERATE)
        is_kept = re.search("adagrad|lion", str(optimizer)) and job.is_from(Release("accelerate", "1.2.0"))
        if is_offloaded in ("cpu", "nvme") and not is_kept:
            setup.trainer_optimizer = str(optimizer)
            setup.optimizer_class = "DeepSpeedCPUAdam"
    for bug in silent_bugs.bugs_met(setup, job.versions):
        yield Finding(
            bug.what,
            cause=silent_upstream_bug.CAUSE.code,
            severity=bug.severity,
            confidence="likely",
            evidence=[f"No error will show it. It happens when {bug.condition}."],
            fix=bug.fix(job.versions),
        )


def _stage_3(job: Job) -> Iterator[Finding]:
    for part in (_frozen_recompute, _regressions, _frozen_deepcompile, _silent_bugs):
        yield from part(job)
    if job.offloads and job.has(cross_device.OFFLOAD_REGRESSION):
        yield Finding(
            "with offload, this DeepSpeed mixes devices when it clips gradients",
            symptom="cross-device",
            severity="warning",
            confidence="likely",
            fix=either(cross_device.OFFLOAD_REGRESSION.upgrades(job.versions)),
        )
    is_auto = job.zero("stage3_prefetch_bucket_size") == "auto"
    if is_auto and job.has(prefetch_bucket_float.AUTO_IS_A_FRACTION):
        yield Finding(
            '"auto" will be filled in with a fraction, which this DeepSpeed refuses',
            symptom="prefetch-bucket-float",
            severity="warning",
            confidence="likely",
            sites=[job.deepspeed.site("zero_optimization.stage3_prefetch_bucket_size")],
            fix=either(prefetch_bucket_float.AUTO_IS_A_FRACTION.upgrades(job.versions), "set a whole number"),
        )


def _note_scope(job: Job) -> None:
    """Next to nothing is known of releases below stage 2."""
    if job.stage not in (2, 3):
        return
    libraries = ["torch", "deepspeed"]
    if job.trainer.values or job.accelerate.values:
        libraries += ["transformers", "accelerate"]
    if job.is_under_trl:
        libraries.append("trl")
    if known := [library for library in libraries if library in job.versions]:
        job.scope.add(f"known faults in the releases of {some(known, len(known))}")
    if unknown := [library for library in libraries if library not in job.versions]:
        subject = f"known faults in the releases of {some(unknown, len(unknown))}"
        job.scope.skip(subject, "not installed here: give the job's versions with --assume")


def findings(job: Job) -> Iterator[Finding]:
    _note_scope(job)
    if job.stage == 3:
        if job.generates and job.framework != "ms-swift":  # which generates in its own way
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
