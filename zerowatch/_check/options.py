"""Options that clash, or that keep ZeRO-3 from running."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._check.config import whole
from zerowatch._check.job import Job
from zerowatch._diagnose.causes import zero3_not_active
from zerowatch._diagnose.findings.finding import Finding

_NOT_BESIDE_A_FILE = (
    *("gradient_accumulation_steps", "gradient_clipping", "zero_stage", "zero3_save_16bit_model"),
    *(f"offload_{what}_{setting}" for what in ("optimizer", "param") for setting in ("device", "nvme_path")),
)


def _deepspeed(job: Job) -> Iterator[Finding]:
    config = job.deepspeed
    stage = config.get("zero_optimization.stage", "auto")
    if stage != "auto" and whole(stage) not in (0, 1, 2, 3):
        yield Finding(
            f"there is no ZeRO stage {stage!r}",
            sites=[config.site("zero_optimization.stage")],
            fix="choose 0, 1, 2 or 3",
        )
    if stage == "3" and config.file and config.file.is_json:
        yield Finding(
            'the stage is the text "3", which DeepSpeed takes for stage 3 and transformers does not',
            severity="warning",
            sites=[config.site("zero_optimization.stage")],
            evidence=["Trainer would load the model whole, and save it without gathering."],
            fix="remove the quotes",
        )
    if config.get("fp16.enabled") is True and True in (config.get("bf16.enabled"), config.get("bfloat16.enabled")):
        yield Finding("fp16 and bf16 are both enabled", sites=[config.site("fp16.enabled")], fix="enable only one")
    for what in ("optimizer", "param"):
        section = f"zero_optimization.offload_{what}"
        if config.get(f"{section}.device") == "nvme" and not config.get(f"{section}.nvme_path"):
            yield Finding(
                f"offload_{what} goes to NVMe, and has no nvme_path", sites=[config.site(section)], fix="add nvme_path"
            )
    if config.get("zero_optimization.offload_param.device") in ("cpu", "nvme") and job.stage in (0, 1, 2):
        yield Finding(
            f"offload_param does nothing at stage {job.stage}",
            severity="info",
            sites=[config.site("zero_optimization.offload_param")],
            fix="use stage 3, or remove it",
        )
    has_a_batch = any(config.get(key) is not None for key in ("train_batch_size", "train_micro_batch_size_per_gpu"))
    if config.values and not has_a_batch and not (job.trainer.values or job.accelerate.values):
        job.notes.append("it has no batch size, which DeepSpeed needs: the script or its trainer must add one")


def _accelerate(job: Job) -> Iterator[Finding]:
    config = job.accelerate
    kind = str(config.get("distributed_type", "NO")).upper()
    is_cpu = config.get("use_cpu") is True
    is_set_by_trainer = bool(job.trainer.get("deepspeed")) or not config.get("deepspeed_config")
    if config.values and job.stage == 3 and (is_cpu or (kind != "DEEPSPEED" and not is_set_by_trainer)):
        yield Finding(
            f"with {'use_cpu' if is_cpu else f'distributed_type {kind}'}, accelerate does not run DeepSpeed",
            cause=zero3_not_active.CAUSE.code,
            severity="warning",
            sites=[config.site("use_cpu" if is_cpu else "distributed_type")],
            fix=zero3_not_active.CHOOSE_DEEPSPEED,
        )
    if config.values and "distributed_type" not in config.values:
        yield Finding("accelerate refuses a file with no distributed_type", fix=zero3_not_active.CHOOSE_DEEPSPEED)
    if kind == "DEEPSPEED" and config.get("deepspeed_config.deepspeed_config_file", "none") != "none":
        doubled = [f"deepspeed_config.{key}" for key in _NOT_BESIDE_A_FILE] + ["mixed_precision"]
        for key in (key for key in doubled if config.get(key) is not None):
            yield Finding(
                f"accelerate refuses {key.rpartition('.')[2]} beside deepspeed_config_file",
                sites=[config.site(key)],
                fix="remove it here, and set it in the DeepSpeed file",
            )
    machines = whole(config.get("num_machines")) or 1
    if job.ranks and job.ranks % machines:
        yield Finding(
            f"{job.ranks} processes do not divide over {machines} machines",
            severity="warning",
            sites=[config.site("num_processes")],
            fix="num_processes is the total on all machines",
        )


def _trainer(job: Job) -> Iterator[Finding]:
    config = job.trainer
    if config.get("bf16") is True and config.get("fp16") is True:
        yield Finding("fp16 and bf16 are both enabled", sites=[config.site("fp16")], fix="enable only one")
    if config.get("fsdp") not in (None, False, "", [], "none") and job.stage is not None:
        yield Finding("FSDP and DeepSpeed are both configured", sites=[config.site("fsdp")], fix="use only one")
    if job.stage != 3:
        return
    for key in ("device_map", "model_init_kwargs.device_map"):
        if config.get(key) and job.framework != "axolotl":  # which leaves it out under ZeRO-3
            yield Finding(
                "from_pretrained refuses a device_map under ZeRO-3",
                symptom="device-map-rejected",
                confidence="likely",
                sites=[config.site(key)],
                fix="remove it",
            )
    if config.get("quantizes"):
        yield Finding(
            "a quantized model skips zero.Init, and is loaded whole on each GPU",
            severity="info",
            confidence="likely",
            sites=[config.site("quantizes")],
            fix="if that does not fit, load it without quantization",
        )
    gathers = any(job.zero(f"stage3_gather_{kind}_weights_on_model_save") for kind in ("16bit", "fp16"))
    if config.values and not gathers and not job.accelerate.get("deepspeed_config.zero3_save_16bit_model"):
        yield Finding(
            "save_model() will write a DeepSpeed checkpoint, and no model file",
            severity="info",
            fix="turn on stage3_gather_16bit_weights_on_model_save (zero3_save_16bit_model, for accelerate), or "
            "convert with zero_to_fp32.py",
        )


def findings(job: Job) -> Iterator[Finding]:
    if job.stage is not None:
        job.scope.add("options that clash")
    for part in (_deepspeed, _accelerate, _trainer):
        yield from part(job)
