"""The least memory that a ZeRO-3 job's states take on a rank. Activations come on top, so it promises nothing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from zerowatch._check.config import whole
from zerowatch._check.job import Job
from zerowatch._check.model_sizes import ModelSizes
from zerowatch._diagnose.causes import out_of_memory
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import amount, counted
from zerowatch._diagnose.model.resources.ledger import LABELS, PoolLedger
from zerowatch._format.parts import Account
from zerowatch._known.releases import Release

_DEFAULT_BUCKET = 500_000_000
_DEFAULT_PERSISTENCE = 100_000
_MAY_SHARE_MASTER = Release("deepspeed", "0.18.3")  # 0.18.2 copies, and 0.20.3 shares
_Accounts = dict[Account, int]


def _weight_bytes(job: Job) -> int:
    """Where the precision is left to arguments that are not here, the smaller one, since this is a floor."""
    switches = [job.deepspeed.get(f"{name}.enabled") for name in ("bf16", "bfloat16", "fp16")]
    is_asked = job.trainer.get("bf16") or job.trainer.get("fp16")
    is_asked = is_asked or job.accelerate.get("mixed_precision") in ("bf16", "fp16")
    is_open = "auto" in switches and not (job.trainer.get("bf16") is False and not job.trainer.get("fp16"))
    return 2 if True in switches or is_asked or is_open else 4


def _optimizer_bytes(job: Job) -> int:
    """For each element, beside its float32 copy."""
    name = str(job.deepspeed.get("optimizer.type") or job.trainer.get("optim") or "adam").lower()
    if "adam" not in name or "4bit" in name:
        return 0
    return 2 if "8bit" in name or "bnb" in name else 8


def _setting(job: Job, key: str, automatic: int, default: int) -> int:
    given = job.zero(key)
    size = automatic if given == "auto" else whole(given)
    return default if size is None else size


def _place(job: Job, what: str) -> str:
    given = job.deepspeed.get(f"zero_optimization.offload_{what}.device")
    return str(given or job.accelerate.get(f"deepspeed_config.offload_{what}_device") or "none")


def floor(job: Job, model: ModelSizes, ranks: int) -> tuple[_Accounts, _Accounts]:
    """On the device, and on the host."""
    share = sum(-(-size // ranks) for size in model.weights)
    width = _weight_bytes(job)
    trained = 0 if job.uses_peft else share
    threshold = _setting(job, "stage3_param_persistence_threshold", 10 * model.hidden, _DEFAULT_PERSISTENCE)
    device: _Accounts = {}
    host: _Accounts = {}
    places = {"none": device, "cpu": host}
    places.get(_place(job, "param"), {})["partitioned"] = share * width
    device["persistent"] = sum(size for size in model.weights if size <= threshold) * width
    # In float32, newer releases step the weights themselves, unless those are on another device.
    is_own_master = width == 4 and _place(job, "optimizer") == _place(job, "param")
    master = 0 if is_own_master and not job.is_before(_MAY_SHARE_MASTER) else 4
    gradient_width = 4 if job.deepspeed.get("data_types.grad_accum_dtype") == "fp32" else width
    if _place(job, "optimizer") == "none":
        device["gradients"] = trained * gradient_width
    else:  # in memory there is a float32 copy of them too
        host["gradients"] = trained * (gradient_width + (4 if _place(job, "optimizer") == "cpu" else 0))
    places.get(_place(job, "optimizer"), {})["optimizer"] = trained * (master + _optimizer_bytes(job))
    if job.deepspeed.get("zero_optimization.contiguous_gradients") is not False:
        device["buckets"] = _setting(job, "reduce_bucket_size", model.hidden**2, _DEFAULT_BUCKET) * width
    return device, host


def _listed(accounts: _Accounts) -> str:
    return ", ".join(f"{LABELS[account]} {amount(size)}" for account, size in accounts.items() if size)


def findings(job: Job, model: ModelSizes, device_memory: float | None) -> Iterator[Finding]:
    if job.stage != 3 or not job.ranks:
        job.scope.skip("the memory floor", "it takes a ZeRO-3 configuration, and --ranks")
        return
    device, host = floor(job, model, job.ranks)
    total = sum(device.values())
    part = "its language model's " if model.is_partial else ""
    evidence = [
        f"For {part}{sum(model.weights):,} parameters of {_weight_bytes(job)} bytes on {counted(job.ranks, 'rank')}: "
        f"{_listed(device)}."
    ]
    if any(host.values()):
        evidence.append(f"Each rank also needs {amount(sum(host.values()))} of host memory: {_listed(host)}.")
    if job.uses_peft:
        evidence.append("The adapter, its gradients and its optimizer state are not counted.")
    evidence.append("Activations, gathered weights and any other model come on top, so the job may need much more.")
    finding = Finding(f"each device needs at least {amount(total)}", severity="info", evidence=evidence)
    capacity = None if device_memory is None else device_memory * (1 << 30)
    if capacity is None:
        job.scope.skip("whether the memory floor fits", "it takes --device-memory")
    else:
        job.scope.add("the memory floor")
    if capacity is None or total <= capacity:
        yield finding
        return
    yield replace(
        finding,
        summary=f"the job cannot fit: {finding.summary}, and has {amount(capacity)}",
        severity="error",
        cause=out_of_memory.CAUSE.code,
        fix="; ".join(PoolLedger("device", device, total, is_for_compute=True).savings()),
    )
