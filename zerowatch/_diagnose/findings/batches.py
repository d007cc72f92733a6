"""Names the rows of the batch that a finding is about, so that `dataset[...]` shows them."""

from __future__ import annotations

from collections.abc import Sequence

from zerowatch._diagnose.findings.finding import BatchRows, Finding
from zerowatch._format.parts import Batch, DataKind

_MOST_SHOWN = 32
_DATA: dict[DataKind, str] = {
    "training": "trainer.train_dataset",
    "packed": "trainer.train_dataset, which are positions after packing and not your own rows",
    "evaluation": "the evaluation data",
    "dataset": "its loader's dataset",
}


def _listed(rows: Sequence[int], count: int) -> str:
    if count == 1:
        return f"row {rows[0]}"
    shown = list(rows[:_MOST_SHOWN])
    return f"rows {shown}" + (f" and {count - len(shown)} more" if count > len(shown) else "")


def describe_batch(batch: Batch) -> str | None:
    """None if the loop draws so far ahead that it cannot be told."""
    if batch.data == "stream":
        return (
            f"number {batch.position} of its stream, counted from 0: a position, not a row" if batch.is_exact else None
        )
    if not batch.rows:
        return None
    return f"{'' if batch.is_exact else 'among '}{_listed(batch.rows, batch.count)} of {_DATA[batch.data]}"


def add_batch(finding: Finding, rank: int, step: int, batch: Batch | None, subject: str = "") -> bool:
    """Whether there was anything to add."""
    described = describe_batch(batch) if batch else None
    if batch is None or described is None:
        return False
    if not subject:
        subject = f"The batch that rank {rank} was loading" if batch.is_unloaded else f"Rank {rank}'s batch"
    finding.evidence.append(f"{subject} was {described}.")
    finding.batches.append(
        BatchRows(
            rank=rank,
            step=step,
            micro_batch=batch.micro_batch,
            data=batch.data,
            position=batch.position,
            rows=batch.rows,
            exact=batch.is_exact,
        )
    )
    return True


def name_rows(rows: Sequence[int]) -> str:
    return _listed(rows, len(rows))
