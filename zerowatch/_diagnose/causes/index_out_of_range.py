"""An id, a position or a label lies outside its table.

A token that was added to the tokenizer has no row in the embedding. A sequence is longer than the table of positions,
or a label is higher than the number of classes. It often strikes one rank, late, when the first such sample turns up.
On a GPU the same fault is a device-side assert: see `device-error`.

**Fix.** Resize the table before the engine is built, or correct the data.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.describe.failing_batch import add_failing_batch
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.operands_agree import BadIndex
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure

_NO_NEGATIVE_IDS = "keep negative values, such as the labels' -100, out of the ids: replace them with the padding id"


def _in_embedding(failure: Failure, breach: BadIndex, lowest: int, highest: int) -> Finding:
    rows = breach.size
    name = failure.module or "the embedding"
    evidence = [f"{name} has {rows} rows, for the ids 0 to {rows - 1}. It was given ids from {lowest} to {highest}."]
    fix = (
        f"resize {name} to at least {highest + 1} rows before the engine is built (for a vocabulary, "
        "model.resize_token_embeddings(len(tokenizer))); or keep that id out of the data"
    )
    length = breach.indexes.shape[-1] if breach.indexes.shape else 0
    if lowest < 0:
        fix = _NO_NEGATIVE_IDS
    elif highest - lowest + 1 == length > 1 and lowest <= 2:
        evidence.append(f"Those count along a sequence of {length}, so they are positions.")
        fix = f"truncate the sequences to {rows - lowest} tokens, or use a model with more positions"
    return failure.finding(
        f"{name} was given the id {lowest if lowest < 0 else highest}, and has {rows} rows",
        parameters=[breach.table.state] if breach.table.state else [],
        evidence=evidence,
        fix=fix,
    )


def _story(failure: Failure, breach: BadIndex) -> Finding:
    lowest, highest = breach.indexes.extremes or (0, 0)
    if breach.subject == "embedding":
        return _in_embedding(failure, breach, lowest, highest)
    return failure.finding(
        f"the loss was given the label {lowest if lowest < 0 else highest}, and there are {breach.size} classes",
        evidence=[f"The scores have shape {breach.table.shape}, and the loss takes their dimension 1 for the classes."],
        fix=f"make every label 0 to {breach.size - 1}, or the loss's ignore_index; or give the head more classes",
    )


def refine(case: Case, failure: Failure, breach: BadIndex) -> Finding:
    finding = _story(failure, breach)
    add_failing_batch(finding, failure)
    return finding


CAUSE = Cause("index-out-of-range", __doc__, law=Law.OPERANDS_AGREE, refines={BadIndex: refine})
