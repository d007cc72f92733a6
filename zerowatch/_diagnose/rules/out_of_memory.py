"""Finds the cause `out-of-memory` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import amount, counted
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.resources.exhaustion import Exhaustion
from zerowatch._diagnose.resources.ledger import peaks
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import out_of_memory as known

_PART_OF_PHASE = {"generate": "generation", "evaluate": "evaluation", "save": "saving"}
_HALVE = "halve the micro-batch and double the accumulation, or turn activation checkpointing on"
_Story = tuple[str, list[str], str]  # the summary, its evidence, and the fix


def _large_batch(exhaustion: Exhaustion) -> _Story | None:
    # Memory is at its usual height only from the third step on. Before, a little more length is not to blame.
    given = exhaustion.larger_input(1.05 if exhaustion.steps_taken >= 2 else 2)
    if given is None or given.largest is None:
        return None
    name = f"Input {given.name}" if given.name.isdecimal() else f"`{given.name}`"
    before = counted(given.earlier_passes, "pass", "passes")
    evidence = [f"{name} had shape {given.shape}, and at most {given.largest} in the {before} before."]
    is_more_rows = given.shape[1:] == given.largest[1:]
    fix = f"keep to {given.largest[0]} rows in a pass" if is_more_rows else known.CAP_THE_LENGTH
    return "at a batch that was larger than all before it", evidence, fix


def _fragmented(exhaustion: Exhaustion) -> _Story | None:
    ledger = exhaustion.ledger
    if exhaustion.pool != "device" or not (ledger and ledger.device_reserved and exhaustion.request):
        return None
    idle = ledger.device_reserved - (ledger.device_total or 0)
    if idle < max(exhaustion.request, ledger.device_reserved // 10):
        return None
    evidence = [f"The allocator had reserved {amount(idle)} more than it had given out, in pieces too small for that."]
    return (
        "although enough was reserved and not allocated",
        evidence,
        f"{known.DEFRAGMENT}, to free up to {amount(idle)}",
    )


def _in_a_pause(exhaustion: Exhaustion) -> _Story | None:
    failure = exhaustion.failure
    phase = next((name for name in _PART_OF_PHASE if failure.moment.phase(name)), None)
    if phase is None:
        return None
    part, evidence = _PART_OF_PHASE[phase], []
    seen = peaks(failure.process, exhaustion.pool)
    if training := [seen[name].size for name in ("forward", "backward", "optimizer") if name in seen]:
        evidence.append(f"Training itself had fitted, with a peak of {amount(max(training))}.")
    return f"in {part}", evidence, known.FOR_PART[part]


def _story(exhaustion: Exhaustion) -> _Story:
    failure, accounts = exhaustion.failure, exhaustion.accounts
    savings = accounts.savings() if accounts else []
    if story := _in_a_pause(exhaustion) or _large_batch(exhaustion) or _fragmented(exhaustion):
        return story
    is_in_pass = failure.moment.phase("forward", "backward")
    if is_in_pass and exhaustion.pool == "host" and accounts and accounts.is_for_compute:
        savings.insert(0, _HALVE)
    taken = exhaustion.steps_taken
    fix = "; ".join(savings) or "ask for more memory, or allocate less at that line"
    if taken < 2 and failure.moment.phase("initialize", "forward", "backward", "step"):
        evidence = ["The optimizer makes its state in its first step, so the second needs the most."] if taken else []
        return f"in the {'second' if taken else 'first'} step: the job never fitted", evidence, fix
    evidence = ["No larger batch and no steady growth was recorded before it."] if taken > 1 else []
    return "", evidence, fix


def explain(case: Case, failure: Failure) -> Finding | None:
    exhaustion = Exhaustion.of(failure)
    if exhaustion is None or exhaustion.ledger is None:
        return None
    when, evidence, fix = _story(exhaustion)
    return failure.finding(
        f"{exhaustion.pool} memory ran out {when}".rstrip(), evidence=[*evidence, *exhaustion.facts()], fix=fix
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=6)
