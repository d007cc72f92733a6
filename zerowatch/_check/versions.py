"""Known-bad combinations of versions, reported only where the configuration will run into them."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._check.job import Job
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.wording import either, some, upgrade


def _installed(job: Job, *libraries: str) -> str:
    return some([f"{name} {job.versions[name]}" for name in libraries if name in job.versions])


def _generation(job: Job) -> Iterator[Finding]:
    trainer, versions = job.trainer, job.versions
    uses_vllm = trainer.get("use_vllm") is True
    gathers = trainer.get("ds3_gather_for_generation") is not False
    has_rotary_fault = job.is_from("transformers", "4.46.0") and job.is_before("transformers", "5.27.1")
    # Until TRL 0.16 vLLM runs in the trainer's process, and turning it off is the usual escape from its troubles.
    may_generate = not uses_vllm or job.is_before("trl", "0.16.0")
    if (
        may_generate
        and job.checkpoints_activations
        and has_rotary_fault
        and job.is_before("trl", "0.22.0")
        and job.ranks != 1
    ):
        yield Finding(
            f"{'without vLLM, ' * uses_vllm}generation will crash in the rotary embedding on the rank that "
            "finishes first",
            symptom="generate-off-by-one",
            cause="synced-generation-without-cache",
            severity="warning",
            confidence="possible" if uses_vllm else "likely",
            sites=[trainer.site("gradient_checkpointing")],
            evidence=[
                f"With {_installed(job, 'trl', 'transformers')}, gradient checkpointing stays on in generate and "
                "turns the KV cache off.",
                *["use_vllm avoids this only for as long as it stays on."] * uses_vllm,
            ],
            fix=either([*upgrade(versions, "trl", "0.22.0"), "set gradient_checkpointing: false"]),
        )
    if uses_vllm and job.is_before("vllm", "0.7.0") and job.is_before("trl", "0.16.0"):
        yield Finding(
            "vLLM will make its warm-up input on another GPU than its model's",
            symptom="cross-device",
            cause="misplaced-input",
            severity="warning",
            confidence="likely",
            sites=[trainer.site("use_vllm")],
            fix=either(upgrade(versions, "vllm", "0.7.0")),
        )
    if gathers and job.is_from("deepspeed", "0.16.4") and job.is_before("trl", "0.16.0") and not uses_vllm:
        yield Finding(
            "TRL will call a method that this DeepSpeed has renamed",
            symptom="hook-version-skew",
            confidence="likely",
            evidence=[f"Installed: {_installed(job, 'trl', 'deepspeed')}."],
            fix=either([*upgrade(versions, "trl", "0.16.0"), "use deepspeed 0.16.3"]),
        )
    is_unfixed = (
        job.is_from("deepspeed", "0.15.4") and job.is_before("deepspeed", "0.19.2") and job.is_before("trl", "1.5.0")
    )
    if gathers and job.uses_peft and not uses_vllm and job.accumulation == 1 and is_unfixed:
        yield Finding(
            "the second step will raise `pop from an empty deque`",
            symptom="empty-deque",
            cause="renumbered-while-recording",
            severity="warning",
            confidence="likely",
            sites=[trainer.site("use_peft")],
            evidence=[
                "With PEFT and no accumulation, TRL registers the hooks again while the first trace is half recorded."
            ],
            fix=either(
                [
                    *upgrade(versions, "deepspeed", "0.19.2"),
                    *upgrade(versions, "trl", "1.5.0"),
                    "set ds3_gather_for_generation: false",
                ]
            ),
        )


def _stage_3(job: Job) -> Iterator[Finding]:
    is_non_reentrant = job.trainer.get("gradient_checkpointing_kwargs.use_reentrant") is False
    if job.uses_peft and job.checkpoints_activations and is_non_reentrant and job.is_before("deepspeed", "0.19.3"):
        yield Finding(
            "backward will recompute with frozen weights that have been released",
            symptom="recompute-empty-param",
            cause="released-during-recompute",
            severity="warning",
            confidence="possible",
            sites=[job.trainer.site("gradient_checkpointing_kwargs.use_reentrant")],
            fix=either(["set use_reentrant: true", *upgrade(job.versions, "deepspeed", "0.19.3")]),
        )
    if job.offloads and job.is_from("deepspeed", "0.14.1") and job.is_before("deepspeed", "0.14.3"):
        yield Finding(
            "with offload, this DeepSpeed mixes devices when it clips gradients",
            symptom="cross-device",
            severity="warning",
            confidence="likely",
            fix=either(upgrade(job.versions, "deepspeed", "0.14.3")),
        )
    is_auto = job.deepspeed.get("zero_optimization.stage3_prefetch_bucket_size") == "auto"
    if is_auto and job.is_from("deepspeed", "0.15.0") and job.is_before("transformers", "4.45.0"):
        yield Finding(
            '"auto" will be filled in with a fraction, which this DeepSpeed refuses',
            symptom="prefetch-bucket-float",
            severity="warning",
            confidence="likely",
            sites=[job.deepspeed.site("zero_optimization.stage3_prefetch_bucket_size")],
            fix=either([*upgrade(job.versions, "transformers", "4.45.0"), "set a whole number"]),
        )


def findings(job: Job) -> Iterator[Finding]:
    if job.stage == 3:
        yield from _generation(job) if job.generates else ()
        yield from _stage_3(job)
    enters_no_sync = job.is_before("transformers", "4.47.1") and job.is_before("accelerate", "1.9.0")
    if job.stage in (2, 3) and job.accumulation > 1 and job.is_from("deepspeed", "0.16.0") and enters_no_sync:
        yield Finding(
            "Trainer will enter no_sync to accumulate gradients, which this DeepSpeed refuses",
            symptom="no-sync-incompatible",
            confidence="likely",
            evidence=[f"Installed: {_installed(job, 'transformers', 'accelerate', 'deepspeed')}."],
            fix=either(
                [
                    *upgrade(job.versions, "transformers", "4.47.1"),
                    *upgrade(job.versions, "accelerate", "1.9.0"),
                    "use deepspeed 0.15.4",
                ]
            ),
        )
    has_own_optimizer = bool(job.deepspeed.get("optimizer"))
    if (
        job.stage
        and job.uses_peft
        and not has_own_optimizer
        and job.is_from("torch", "2.10.0")
        and job.is_before("transformers", "5.0.0")
    ):
        yield Finding(
            "LoRA leaves a parameter group empty, and this torch's scheduler will trip on it",
            symptom="empty-param-group",
            severity="warning",
            confidence="possible",
            sites=[job.trainer.site("use_peft")],
            fix="define the optimizer in the DeepSpeed configuration; or use torch 2.9",
        )
