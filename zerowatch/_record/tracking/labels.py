"""The labels that count toward a loss."""

from __future__ import annotations

from typing import Any

from zerowatch._record.tracking.readback import Reading, is_readable, read_number

_IGNORED = -100
_LONGEST_CHAIN = 12


def count_labels(labels: Any, ignored: int = _IGNORED) -> Reading[float] | None:
    if not is_readable(labels) or labels.is_floating_point() or labels.element_size() < 4:
        return None
    return read_number(labels.ne(ignored).count_nonzero())


def count_targets(loss: Any) -> Reading[float] | None:
    """Those of the one cross-entropy that the loss comes from. None for any other loss, or for a sum of several."""
    node = None if loss._is_view() else loss.grad_fn
    for _ in range(_LONGEST_CHAIN):
        if node is None:
            return None
        if type(node).__name__ in ("NllLossBackward0", "NllLoss2DBackward0"):
            saved = node._raw_saved_target
            if getattr(saved, "unpack_hook", True) is not None:  # unpacking it could recompute a whole pass
                return None
            ignored = node._saved_ignore_index
            return count_labels(saved.data, ignored - (1 << 64) if ignored >> 63 > 0 else ignored)
        inputs = [source for source, _ in node.next_functions if source is not None]
        node = inputs[0] if len(inputs) == 1 else None
    return None
