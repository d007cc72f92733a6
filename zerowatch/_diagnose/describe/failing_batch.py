"""The batch at which an exception was raised."""

from __future__ import annotations

from zerowatch._diagnose.findings.batches import add_batch, name_rows
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._known.advice import Advice, Change


def add_failing_batch(finding: Finding, failure: Failure) -> None:
    seen = failure.origin
    add_batch(finding, failure.process.rank, seen.step, seen.batch)


def blame_the_data(finding: Finding, failure: Failure, is_on_some_ranks: bool) -> None:
    """For an exception with no known cause. One that every rank meets at its first row may come with any row."""
    seen = failure.origin
    is_handling_rows = bool(seen.batch and seen.batch.is_unloaded) or bool(failure.moment.phase("reward"))
    has_passed_a_row = bool(seen.batch and seen.loop_rows and seen.batch.rows[0] not in seen.loop_rows)
    is_of_this_batch = is_on_some_ranks or seen.step > 0 or has_passed_a_row
    if not (is_handling_rows or is_of_this_batch):
        return
    if not add_batch(finding, failure.process.rank, seen.step, seen.batch) or seen.batch is None:
        return
    if seen.loop_rows and is_of_this_batch:
        finding.evidence.append(f"The loop had got to {name_rows(seen.loop_rows)}.")
    is_unexplained = failure.symptom is None and finding.cause in (None, "rank-raised")
    if is_handling_rows and is_of_this_batch and is_unexplained:
        rows = seen.loop_rows or seen.batch.rows
        which = name_rows(rows) if 0 < len(rows) <= 4 else "that batch"
        text = f"print {which}; then make the failing line handle such a row, or filter it out of the data"
        finding.fix = Advice(text, Change("code", "", text))
