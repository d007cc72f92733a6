"""Settings that a trainer or its framework refuses, or cannot honour, beside DeepSpeed, as its source has them."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._check.job import Job
from zerowatch._diagnose.findings.finding import Finding

_ANY_STAGE = (0, 1, 2, 3)
_STAGE_3 = (3,)
# Who refuses; the setting; at which stages.
_SWITCHES = (
    ("Trainer", "auto_find_batch_size", _STAGE_3),
    ("LLaMA-Factory", "predict_with_generate", _STAGE_3),
    ("LLaMA-Factory", "pissa_init", _STAGE_3),
    ("LLaMA-Factory", "pure_bf16", _STAGE_3),
    ("LLaMA-Factory", "use_unsloth", _STAGE_3),
    ("LLaMA-Factory", "use_galore", _ANY_STAGE),
    ("LLaMA-Factory", "use_apollo", _ANY_STAGE),
    ("axolotl", "relora", _ANY_STAGE),
    ("axolotl", "relora_steps", _ANY_STAGE),
)


def _refusal(job: Job, who: str, key: str, what: str, fix: str) -> Finding:
    return Finding(f"{who} refuses {what}", confidence="likely", sites=[job.trainer.site(key)], fix=fix)


def _of_axolotl(job: Job) -> Iterator[Finding]:
    trainer = job.trainer
    optimizer = str(trainer.get("optimizer"))
    if optimizer == "muon" or optimizer.startswith("flash_"):
        yield _refusal(job, "axolotl", "optimizer", "that optimizer under DeepSpeed", "choose another")
    if trainer.given("batch_size") and trainer.given("gradient_accumulation_steps"):
        yield _refusal(job, "axolotl", "batch_size", "batch_size beside gradient_accumulation_steps", "remove one")


def _of_llama_factory(job: Job) -> Iterator[Finding]:
    trainer = job.trainer
    if trainer.get("streaming") is True and trainer.get("max_steps", -1) == -1:
        yield _refusal(job, "LLaMA-Factory", "streaming", "streaming without max_steps", "set max_steps")
    if trainer.get("use_badam") is True and job.stage != 3:
        yield _refusal(job, "LLaMA-Factory", "use_badam", "BAdam below stage 3", "use stage 3")
    if job.stage == 3 and trainer.get("use_muon") is True:
        yield Finding(
            "under ZeRO-3, use_muon trains every weight with AdamW",
            severity="warning",
            confidence="likely",
            sites=[trainer.site("use_muon")],
            evidence=[
                "LLaMA-Factory gives Muon the weights that have two dimensions, and a partitioned weight has one."
            ],
            fix="turn use_muon off, or train without DeepSpeed",
        )
    if job.stage == 3 and trainer.get("quantizes"):
        method = trainer.get("quantization_method", "bnb")
        if method in ("hqq", "eetq") or (method in ("bnb", "bitsandbytes") and trainer.get("quantization_bit") != 4):
            what = "this quantization under ZeRO-3"
            yield _refusal(job, "LLaMA-Factory", "quantizes", what, "use stage 2, or 4 bits with bitsandbytes")


def findings(job: Job) -> Iterator[Finding]:
    trainer = job.trainer
    if job.stage is None:
        return
    for who, key, stages in _SWITCHES:
        if who in ("Trainer", job.framework) and trainer.get(key) and job.stage in stages:
            is_of_stage_3 = stages == _STAGE_3
            what = f"{key} under {'ZeRO-3' if is_of_stage_3 else 'DeepSpeed'}"
            yield _refusal(job, who, key, what, "turn it off, or use stage 2" if is_of_stage_3 else "turn it off")
    if trainer.get("save_only_model") is True and trainer.get("load_best_model_at_end") is True:
        what = "save_only_model with load_best_model_at_end under DeepSpeed"
        yield _refusal(job, "Trainer", "save_only_model", what, "turn one of them off")
    is_for_accelerate = trainer.get("deepspeed") or job.accelerate.get("deepspeed_config.deepspeed_config_file")
    if is_for_accelerate and job.deepspeed.values and "zero_optimization" not in job.deepspeed.values:
        yield Finding(
            "accelerate refuses a DeepSpeed configuration without zero_optimization",
            sites=[job.deepspeed.at(1, "the configuration")],
            evidence=["Trainer builds its engine through accelerate too."],
            fix='add "zero_optimization": {"stage": 3}, or the stage that you want',
        )
    if job.framework == "axolotl":
        yield from _of_axolotl(job)
    if job.framework == "LLaMA-Factory":
        yield from _of_llama_factory(job)
