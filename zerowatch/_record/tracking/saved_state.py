"""How saved weights differ from those of a model, by their names and shapes."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import Any

from zerowatch._format.parts import Resized, StateDifference
from zerowatch._record.tracking.tensors import describe_tensor, join, own_state, walk_modules

_MOST_NAMES = 8
Shapes = Mapping[str, list[int] | None]


def difference_from(
    model: Any, saved: Shapes, missing: Collection[str], unexpected: Collection[str], needs_whole: bool
) -> StateDifference:
    """A load that `needs_whole` weights copies into them. DeepSpeed's own fills their shards."""
    resized = []
    partitioned = []
    for prefix, module in walk_modules(model):
        for own, _, tensor in own_state(module):
            name = join(prefix, own)
            seen = describe_tensor(tensor)
            whole = seen.shape if seen.full_shape is None else seen.full_shape
            shape = saved.get(name)
            if shape is None or whole is None or shape == seen.shape:
                continue
            if shape != whole:
                resized.append(Resized(name, shape, whole))
            elif needs_whole:
                partitioned.append(name)
    return StateDifference(
        missing=list(missing)[:_MOST_NAMES],
        unexpected=list(unexpected)[:_MOST_NAMES],
        resized=resized[:_MOST_NAMES],
        partitioned=partitioned[:_MOST_NAMES],
        count=len(missing) + len(unexpected) + len(resized) + len(partitioned),
    )
