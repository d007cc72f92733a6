"""Finds the cause `index-out-of-range` in a recording."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format.parts import FrameTensor
from zerowatch._known.causes import index_out_of_range as known


def _operands(failure: Failure, *names: str) -> list[FrameTensor]:
    """The innermost frame's tensors of those names, or none."""
    by_name = {tensor.name: tensor for tensor in failure.frames[-1].tensors}
    return [by_name[name] for name in names] if by_name.keys() >= set(names) else []


def _in_embedding(failure: Failure, ids: FrameTensor, table: FrameTensor) -> Finding | None:
    shape = table.full_shape or table.shape
    if not (ids.extremes and shape and shape[0]):
        return None
    (lowest, highest), rows, name = ids.extremes, shape[0], failure.module or "the embedding"
    if lowest >= 0 and highest < rows:
        return None
    evidence = [f"{name} has {rows} rows, for the ids 0 to {rows - 1}. It was given ids from {lowest} to {highest}."]
    fix = known.NO_NEGATIVE_IDS if lowest < 0 else known.resize(name, highest + 1)
    if ids.shape and lowest >= 0 and highest - lowest + 1 == ids.shape[-1] > 1 and lowest <= 2:
        evidence.append(f"Those count along a sequence of {ids.shape[-1]}, so they are positions.")
        fix = known.truncate(rows - lowest)
    return failure.finding(
        f"{name} was given the id {lowest if lowest < 0 else highest}, and has {rows} rows",
        parameters=[table.state] if table.state else [],
        evidence=evidence,
        fix=fix,
    )


def _in_loss(failure: Failure, scores: FrameTensor, label: int) -> Finding | None:
    if not scores.shape:
        return None
    classes = scores.shape[min(1, len(scores.shape) - 1)]
    return failure.finding(
        f"the loss was given the label {label}, and there are {classes} classes",
        evidence=[f"The scores have shape {scores.shape}, and the loss takes their dimension 1 for the classes."],
        fix=known.correct_the_labels(classes),
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    if failure.note.type != "IndexError" or not failure.frames:
        return None
    if failure.frames[-1].function == "embedding" and (operands := _operands(failure, "input", "weight")):
        return _in_embedding(failure, *operands)
    label = re.search(r"Target (-?\d+) is out of bounds", failure.message)
    if label and (operands := _operands(failure, "input")):
        return _in_loss(failure, operands[0], int(label[1]))
    return None


RULE = Rule(known.CAUSE, explain=explain, precedence=5)
