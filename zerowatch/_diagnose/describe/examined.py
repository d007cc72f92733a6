"""What a recording let zerowatch examine, and what it did not, so that "no fault found" promises no more."""

from __future__ import annotations

from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes

_FEWEST_STEPS = 5


def _checks(case: Case) -> list[tuple[str, str | None]]:
    """Each subject, with the reason why it could not be examined."""
    process, run = case.run.first, case.run
    rows = process.curves()
    no_steps = None if len(rows) else "no optimizer step is recorded"
    if not process.has_probe("curves"):
        no_steps = "they were not recorded"

    def unless(is_seen: object, reason: str) -> str | None:
        return no_steps or (None if is_seen else reason)

    is_stage_3 = any(engine.trains and engine.stage == 3 for engine in process.pinned(notes.Engine))
    too_short = None if len(process.usage()) >= 14 else "it takes 14 recorded steps"
    checks = [
        ("the loss", unless(rows.has("loss").any(), "it did not pass through engine.backward")),
        ("the gradient norm", unless(rows.has("grad_norm").any(), "this optimizer does not show it")),
        ("skipped steps", no_steps),
        ("the learning rate", unless(rows.has("learning_rate").any(), "it is not a plain number")),
        ("masked labels", unless(rows.has("tokens").any(), "the loss is no cross-entropy, and no input is `labels`")),
        (
            "weights without a gradient",
            unless(is_stage_3 and len(rows) >= _FEWEST_STEPS, f"it takes {_FEWEST_STEPS} steps of ZeRO-3"),
        ),
        ("loads and merges", None if process.has_probe("loading") else "they were not recorded"),
        ("growth of memory", too_short),
        ("the time of steps", too_short),
    ]
    if run.world > 1:
        batches = process.last(notes.Batches)
        are_hashed = batches and not batches.is_model_parallel and len(case.ranks_with(notes.Batches)) == run.world
        are_aligned = len(case.alignment.ranks) == run.world and not case.alignment.lost_conflict
        checks.insert(0, ("the order of collectives", None if are_aligned else "not every rank's is recorded whole"))
        checks.append(
            ("shared batches", unless(are_hashed, "it takes 8 steps of tensors, with data parallelism alone"))
        )
    if not process.header.deep:
        checks.append(("writes to gathered weights", "it takes ZEROWATCH=deep"))
    return checks


def describe_examined(case: Case) -> tuple[list[str], list[str]]:
    """The subjects that were examined; and those that were not, each with its reason."""
    checks = _checks(case)
    by_reason: dict[str, list[str]] = {}
    for subject, reason in checks:
        if reason:
            by_reason.setdefault(reason, []).append(subject)
    missed = [f"{', '.join(subjects)} ({reason})" for reason, subjects in by_reason.items()]
    return [subject for subject, reason in checks if not reason], missed
