"""The labels that count toward a loss."""

from __future__ import annotations

from typing import Any

from zerowatch._record.tracking.readback import Reading, is_readable, read_number

_IGNORED = -100
_LONGEST_CHAIN = 12
_NO_REDUCTION = 0


def count_labels(labels: Any, ignored: int = _IGNORED) -> Reading[float] | None:
    if not is_readable(labels) or labels.is_floating_point() or labels.element_size() < 4:
        return None
    return read_number(labels.ne(ignored).count_nonzero())


def _cross_entropy_of(loss: Any) -> Any:
    """The node of the one that the loss comes from. None for any other loss, or for a sum of several."""
    node = None if loss._is_view() else loss.grad_fn
    for _ in range(_LONGEST_CHAIN):
        if node is None or type(node).__name__ in ("NllLossBackward0", "NllLoss2DBackward0"):
            return node
        inputs = [source for source, _ in node.next_functions if source is not None]
        node = inputs[0] if len(inputs) == 1 else None
    return None


def read_targets(loss: Any) -> tuple[Reading[float] | None, bool]:
    """How many count; and whether torch itself reduced them, where a policy gradient would weigh each by a reward."""
    node = _cross_entropy_of(loss)
    if node is None:
        return None, False
    is_reduced = node._saved_reduction != _NO_REDUCTION
    saved = node._raw_saved_target
    if getattr(saved, "unpack_hook", True) is not None:  # unpacking it could recompute a whole pass
        return None, is_reduced
    ignored = node._saved_ignore_index
    return count_labels(saved.data, ignored - (1 << 64) if ignored >> 63 > 0 else ignored), is_reduced
