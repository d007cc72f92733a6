"""An exception that says that memory ran out."""

from __future__ import annotations

import functools
import math
import re
from dataclasses import dataclass, replace

from zerowatch._diagnose.findings.wording import UNITS, amount
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.resources.ledger import PoolLedger, steady_ledger
from zerowatch._format.parts import InputHistory, Ledger, Pool

_SIZE = r"(\d+(?:\.\d+)?) (bytes|[KMG]iB)"
_SHORTAGE = re.compile(
    r"(CUDA|HIP|XPU|NPU|MPS) (error: )?out of memory|can't allocate memory|not enough memory|bad_alloc"
)
_ABSURD_REQUEST = 1 << 44
_PINS = re.compile(r"(^|_)pin(ned)?(_|$)")


def _size(pattern: str, message: str) -> int | None:
    found = re.search(pattern.format(_SIZE), message)
    return int(float(found[1]) * dict(UNITS).get(found[2], 1)) if found else None


@dataclass
class DeviceFigures:
    """From torch's message. Its counters can be read only later, when autograd has freed what the failed call held."""

    capacity: int
    free: int
    allocated: int
    cached: int  # reserved, and not allocated
    process: int | None  # all that this process holds. In a container torch cannot tell which process it is

    @classmethod
    def of(cls, message: str) -> DeviceFigures | None:
        capacity = _size("total capaci?ty of {}", message)
        free = _size("of which {} is free", message)
        allocated = _size("{} is allocated by PyTorch", message)
        cached = _size("{} is reserved by PyTorch but unallocated", message)
        if capacity is None or free is None or allocated is None or cached is None:
            return None
        return cls(capacity, free, allocated, cached, _size("this process has {} memory in use", message))

    @property
    def outside_torch(self) -> int:
        return self.capacity - self.free - self.allocated - self.cached


@dataclass
class Exhaustion:
    failure: Failure
    pool: Pool
    request: int | None
    ledger: Ledger | None
    figures: DeviceFigures | None
    is_pinning: bool  # CUDA reports a failure to pin host memory as its own lack of memory

    @classmethod
    def of(cls, failure: Failure) -> Exhaustion | None:
        is_named = failure.note.type in ("MemoryError", "OutOfMemoryError") or _SHORTAGE.search(failure.message)
        if not is_named or "more than 1EB" in failure.message:  # that is the echo of a collective that went wrong
            return None
        request = _size("[Tt]ried to allocate {}", failure.message)
        if request and request > _ABSURD_REQUEST:  # a wrong size, and no shortage
            return None
        figures = DeviceFigures.of(failure.message)
        is_cuda_error = failure.note.type == "OutOfMemoryError" or "out of memory" in failure.message
        is_pinning = is_cuda_error and not figures and any(_PINS.search(f.function) for f in failure.frames[-4:])
        pool: Pool = "device" if is_cuda_error and not is_pinning else "host"
        ledger = failure.origin.ledger or failure.note.ledger
        if ledger and figures:
            ledger = replace(ledger, device_total=figures.allocated, device_capacity=figures.capacity)
        return cls(failure, pool, request, ledger, figures, is_pinning)

    @property
    def is_in_pass(self) -> bool:
        """Or in the loss, between forward and backward."""
        moment = self.failure.moment
        last_pass = self.failure.last_pass
        if moment.phase("initialize", "step", "save", "generate", "load"):
            return False
        return bool(moment.phase("forward", "backward") or last_pass.modules)

    @property
    def level_between_steps(self) -> int | None:
        rows = self.failure.process.usage()
        levels = rows.where(rows.has(f"{self.pool}_bytes") & (rows["is_whole"] == 1))[f"{self.pool}_bytes"]
        return int(levels[-1]) if len(levels) else None

    @functools.cached_property
    def accounts(self) -> PoolLedger | None:
        if self.ledger is None:
            return None
        process = self.failure.process
        accounts = PoolLedger.of(self.ledger, self.pool, process.settings.uses_vllm)
        if self.pool == "device" and self.is_in_pass:
            # What is there between steps too, such as a colocated vLLM, is no activation.
            steady = steady_ledger(process)
            standing = PoolLedger.of(steady, "device").rest if steady else 0
            standing = max(standing, (self.level_between_steps or 0) - sum(accounts.accounts.values()))
            accounts.activations = max(0, accounts.rest - standing)
        return accounts

    @property
    def steps_taken(self) -> int:
        """Of the optimizer, in this process."""
        steps = self.failure.process.curves()
        return len(steps) - int(steps["skipped"].sum())

    def facts(self) -> list[str]:
        facts = [self.accounts.sentence(self.failure.process.rank)] if self.accounts else []
        if self.request:
            capacity = self.ledger.device_capacity if self.ledger and self.pool == "device" else None
            of_device = f", on a device of {amount(capacity)}" if capacity else ""
            facts.append(f"It asked for {amount(self.request)} more{of_device}.")
        return facts

    @property
    def is_crowded_out(self) -> bool:
        """Whether what torch does not hold is far more than CUDA and NCCL take, and would have been enough."""
        if self.figures is None or self.request is None:
            return False
        outside = self.figures.outside_torch
        return outside >= max(self.figures.capacity // 5, 4 << 30) and outside + self.figures.free >= self.request

    def larger_input(self, factor: float) -> InputHistory | None:
        """Of the pass that was running, if it was that many times as large as any before."""
        if not self.is_in_pass:
            return None
        seen = (given for given in self.failure.note.inputs if given.largest)
        return next((given for given in seen if math.prod(given.shape) > factor * math.prod(given.largest or ())), None)
