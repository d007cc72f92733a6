"""A rank's ledger in words, with the settings that would free a part of it."""

from __future__ import annotations

from dataclasses import dataclass

from zerowatch._diagnose.findings.wording import amount
from zerowatch._format import notes
from zerowatch._format.parts import Account, Ledger, Pool
from zerowatch._known.advice import Advice, Change
from zerowatch._known.thresholds import WARM_UP_STEPS
from zerowatch._read.process import Process

REST = "the rest"
LABELS: dict[Account, str] = {
    "partitioned": "partitioned weights",
    "whole": "weights that are not partitioned",
    "persistent": "persistent weights",
    "in-use": "weights in use",
    "held": "weights held by a gather",
    "prefetched": "prefetched or kept weights",
    "gradients": "gradients",
    "optimizer": "optimizer state",
    "buckets": "buckets",
    "other-models": "other models",
}
_LEAST_SHARE = 0.02
_LARGE_SHARE = 0.25


def _fitted(accounts: dict[Account, int], total: int) -> dict[Account, int]:
    """No more than was measured. zerowatch 0.1 counted pages that were never written, and those are the buckets'."""
    excess = sum(accounts.values()) - total
    if excess <= 0:
        return accounts
    fitted = dict(accounts)
    if "buckets" in fitted:
        fitted["buckets"] = max(0, fitted["buckets"] - excess)
    scale = min(1, total / max(1, sum(fitted.values())))
    return {account: int(size * scale) for account, size in fitted.items()}


def _zero(text: str, key: str, value: str | int) -> Advice:
    return Advice(text, Change("deepspeed", f"zero_optimization.{key}", value))


@dataclass
class PoolLedger:
    pool: Pool
    accounts: dict[Account, int]
    total: int
    is_for_compute: bool  # activations live here
    activations: int = 0  # of the rest, on a device and in a pass
    uses_vllm: bool = False

    @classmethod
    def of(cls, ledger: Ledger, pool: Pool, uses_vllm: bool = False) -> PoolLedger:
        if pool == "device":
            total = ledger.device_total or 0
            return cls(pool, _fitted(ledger.device, total), total, is_for_compute=True, uses_vllm=uses_vllm)
        return cls(pool, _fitted(ledger.host, ledger.host_total), ledger.host_total, is_for_compute=not ledger.device)

    @property
    def rest(self) -> int:
        return self.total - sum(self.accounts.values())

    @property
    def rest_label(self) -> str:
        if self.pool == "device":
            return f"{REST} ({'vLLM, and ' if self.uses_vllm else ''}tensors that DeepSpeed does not own)"
        return f"{REST} ({'activations, ' if self.is_for_compute else ''}data and the libraries)"

    def rows(self) -> list[tuple[str, int]]:
        rows = [(label, self.accounts[account]) for account, label in LABELS.items() if account in self.accounts]
        if self.activations:
            rows.append(("activations", self.activations))
        return [*rows, (self.rest_label, self.rest - self.activations)]

    def sentence(self, rank: int, when: str = "") -> str:
        parts = ", ".join(f"{label} {amount(size)}" for label, size in self.rows())
        return f"Rank {rank} held {amount(self.total)} of {self.pool} memory{when}: {parts}."

    def savings(self) -> list[str]:
        """The three that free the most."""
        held = {account: self.accounts.get(account, 0) for account in LABELS}
        away = "cpu" if self.pool == "device" else "nvme"
        states = held["partitioned"] + held["gradients"] + held["optimizer"]
        options = [
            (held["optimizer"], _zero(f"offload_optimizer to {away}", "offload_optimizer.device", away)),
            (held["partitioned"], _zero(f"offload_param to {away}", "offload_param.device", away)),
            (states // 2, Advice("twice the ranks" if self.pool == "device" else "twice the hosts")),
            (held["buckets"] * 9 // 10, Advice("a tenth of the reduce_bucket_size")),
            (
                held["prefetched"],
                _zero("stage3_max_reuse_distance and stage3_prefetch_bucket_size of 0", "stage3_max_reuse_distance", 0),
            ),
            (
                held["persistent"],
                _zero("a stage3_param_persistence_threshold of 0", "stage3_param_persistence_threshold", 0),
            ),
            (
                held["other-models"],
                Advice("doing without the other models, as with LoRA or precomputed log-probabilities,"),
            ),
            (held["whole"] // 2, _zero("ZeRO stage 3", "stage", 3)),
        ]
        texts = [(size, Advice(f"{option} frees {amount(size)}", *option.changes)) for size, option in options]
        texts.append(
            (self.activations // 2, Advice(f"half the micro-batch frees up to {amount(self.activations // 2)}"))
        )
        if self.uses_vllm:
            size = self.rest - self.activations
            texts.append(
                (size, Advice(f"a lower vllm_gpu_memory_utilization, or vLLM as a server, frees up to {amount(size)}"))
            )
        worthwhile = [entry for entry in texts if entry[0] and entry[0] >= _LEAST_SHARE * self.total]
        return [text for _, text in sorted(worthwhile, reverse=True)[:3]]


def steady_ledger(process: Process) -> Ledger | None:
    """As it stood between two early steps."""
    note = process.last(notes.States)
    return note.ledger if note else None


def growth_outside(process: Process, pool: Pool, level: int) -> int:
    """By how much a level between steps lies above that after the second step. DeepSpeed's own tensors do not grow."""
    note = process.last(notes.States)
    if note is None or note.step < WARM_UP_STEPS:
        return 0
    growth = level - PoolLedger.of(note.ledger, pool).total
    return growth if growth >= _LARGE_SHARE * level else 0


def latest_ledger(process: Process) -> notes.Error | notes.States | None:
    """The note from when it failed, if it did."""
    errors = (note for note in reversed(process.recent(notes.Error)) if note.ledger)
    return next(errors, None) or process.last(notes.States)


def pools_of(ledger: Ledger) -> list[Pool]:
    return ["host"] if ledger.device_total is None else ["device", "host"]


def peaks(process: Process, pool: Pool) -> dict[str, notes.Peak]:
    """The highest of each part of a step."""
    return {note.part: note for note in process.notes(notes.Peak) if note.pool == pool}
