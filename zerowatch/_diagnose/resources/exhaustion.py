"""An exception that says that memory ran out."""

from __future__ import annotations

import math
import re
from dataclasses import dataclass

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.wording import UNITS, amount
from zerowatch._diagnose.resources.ledger import PoolLedger
from zerowatch._format.parts import InputHistory, Ledger, Pool
from zerowatch._known.causes.out_of_memory import is_out_of_memory

_REQUEST = re.compile(r"[Tt]ried to allocate (\d+(?:\.\d+)?) (bytes|[KMG]iB)")
_ABSURD_REQUEST = 1 << 44


@dataclass
class Exhaustion:
    failure: Failure
    pool: Pool
    request: int | None
    ledger: Ledger | None

    @classmethod
    def of(cls, failure: Failure) -> Exhaustion | None:
        if not is_out_of_memory(failure.note.type, failure.message):
            return None
        found = _REQUEST.search(failure.message)
        request = int(float(found[1]) * dict(UNITS).get(found[2], 1)) if found else None
        if request and request > _ABSURD_REQUEST:  # a wrong size, and no shortage
            return None
        is_on_device = failure.note.type == "OutOfMemoryError" or "out of memory" in failure.message
        return cls(failure, "device" if is_on_device else "host", request, failure.origin.ledger or failure.note.ledger)

    @property
    def accounts(self) -> PoolLedger | None:
        return PoolLedger.of(self.ledger, self.pool) if self.ledger else None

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

    def larger_input(self, factor: float) -> InputHistory | None:
        """Of the pass that was running, if it was that many times as large as any before."""
        if not self.failure.moment.phase("forward", "backward") and not self.failure.last_pass.modules:
            return None
        if self.failure.moment.phase("step", "save", "generate", "load"):
            return None
        seen = (given for given in self.failure.note.inputs if given.largest)
        return next((given for given in seen if math.prod(given.shape) > factor * math.prod(given.largest or ())), None)
