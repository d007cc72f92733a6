"""torch's Flight Recorder, which alone knows whether an enqueued collective has completed."""

from __future__ import annotations

import sys

_LARGEST = 4 << 20


def dump() -> bytes | None:
    """Its JSON, which has sizes and states but no stacks or values. None if it is off."""
    c10d = getattr(getattr(sys.modules.get("torch"), "_C", None), "_distributed_c10d", None)
    for name in ("_dump_nccl_trace_json", "_dump_fr_trace_json"):
        if hasattr(c10d, name):
            data: bytes = getattr(c10d, name)(True, False)
            if b'"entries"' in data and len(data) <= _LARGEST:
                return data
    return None
