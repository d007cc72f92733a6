"""An id, a position or a label lies outside its table.

A token that was added to the tokenizer has no row in the embedding. A sequence is longer than the table of positions,
or a label is higher than the number of classes. It often strikes one rank, late, when the first such sample turns up.
On a GPU the same fault is a device-side assert: see `device-error`.

**Fix.** Resize the table before the engine is built, or correct the data.
"""

from __future__ import annotations

from zerowatch._known.cause import Cause
from zerowatch._known.laws import Law

NO_NEGATIVE_IDS = "keep negative values, such as the labels' -100, out of the ids: replace them with the padding id"


def resize(table: str, rows: int) -> str:
    return (
        f"resize {table} to at least {rows} rows before the engine is built (for a vocabulary, "
        "model.resize_token_embeddings(len(tokenizer))); or keep that id out of the data"
    )


def truncate(rows: int) -> str:
    return f"truncate the sequences to {rows} tokens, or use a model with more positions"


def correct_the_labels(classes: int) -> str:
    return f"make every label 0 to {classes - 1}, or the loss's ignore_index; or give the head more classes"


CAUSE = Cause("index-out-of-range", __doc__, law=Law.OPERANDS_AGREE)
