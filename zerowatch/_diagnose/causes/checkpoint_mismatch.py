"""A checkpoint was saved by another number of ranks, or for another model.

Each rank saves a flat slice of the trainable weights and of their optimizer state. A slice fits only the same number
of ranks, the same shapes, the same frozen weights and the same parameter groups.

**Fix.** Resume as it was saved, or convert it with `ds_to_universal.py`. To keep only the weights, load what
`zero_to_fp32.py` writes before the engine is built.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_checkpoint import OtherWeights, OtherWorld
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format.parts import StateDifference
from zerowatch._known.advice import Advice, Change
from zerowatch._read.names import tensors_of

_ONLY_WEIGHTS = "to keep only the weights, run zero_to_fp32.py, and load its output before you build the engine"
_SAME_MODEL = (
    f"resume with the model, frozen weights, dtype and parameter groups that it was saved with; or, {_ONLY_WEIGHTS}"
)


def same_ranks(saved: int) -> str:
    convert = "convert it with ds_to_universal.py and set checkpoint.load_universal"
    return f"resume with world size {saved}; or {convert}; or, {_ONLY_WEIGHTS}"


def _other_world(case: Case, failure: Failure, breach: OtherWorld) -> Finding:
    load = breach.load
    savers = counted(breach.saved_ranks, "rank")
    is_sure = breach.saved_ranks > load.world or any("DP world size" in other.message for other in case.failures)
    evidence = [f"Its weights and optimizer state are cut into shards for {savers}."]
    if not is_sure:
        evidence.append("A checkpoint whose last ranks' files are lost, or are on another host, looks the same.")
    return failure.finding(
        f"the checkpoint {load.tag} was saved by {savers}, and this job has {load.world}",
        symptom="resume-failure",
        confidence="established" if is_sure else "likely",
        sites=[failure.site("the load")],
        evidence=evidence,
        fix=same_ranks(breach.saved_ranks),
    )


def _describe(difference: StateDifference) -> list[str]:
    lines = [
        f"{each.name} has shape {each.saved} there, and {each.now} in this model." for each in difference.resized[:2]
    ]
    if difference.missing:
        lines.append(f"It has no saved state for {some(difference.missing)}.")
    if difference.unexpected:
        lines.append(f"It has {some(difference.unexpected)}, for which this model has no place.")
    if difference.count > 3:
        lines.append(f"In all, {difference.count} tensors differ.")
    return lines


def _lacks_only_frozen(failure: Failure, difference: StateDifference) -> bool:
    tables = failure.names.model_tables
    frozen = {t.name for table in tables for t in tensors_of(table) if t.kind == "parameter" and not t.trainable}
    return not (difference.unexpected or difference.resized) and set(difference.missing) <= frozen


def _lora_ranks(difference: StateDifference) -> tuple[int, int] | None:
    """The saved one and this job's, if nothing else differs."""
    if difference.missing or difference.unexpected or not all(".lora_" in each.name for each in difference.resized):
        return None
    of_inputs = (each for each in difference.resized if ".lora_A." in each.name and each.saved[1:] == each.now[1:])
    return next(((each.saved[0], each.now[0]) for each in of_inputs), None)


def _other_weights(case: Case, failure: Failure, breach: OtherWeights) -> Finding | None:
    difference = breach.difference
    what = f"the checkpoint {breach.subject}" if breach.subject else "the state dict"
    finding = failure.finding(
        f"{what} does not fit this model and optimizer",
        confidence="likely",
        sites=[failure.site("the load")],
        evidence=["This rank's files could be read. Their contents have other sizes or keys."],
        fix=_SAME_MODEL,
    )
    if difference is None:
        return finding
    if any(each.saved == [0] for each in difference.resized):
        return None  # it was saved with empty weights
    finding.summary = f"{what} does not fit this model"
    finding.confidence = "established"
    finding.parameters = [*(each.name for each in difference.resized), *difference.missing][:8]
    finding.evidence = _describe(difference)
    finding.fix = "build the model as it was when that was saved, with the same sizes, adapters and trainable weights"
    if ranks := _lora_ranks(difference):
        saved, now = ranks
        finding.summary = f"{what} has a LoRA adapter of rank {saved}, and this job's has rank {now}"
        finding.fix = Advice(
            f"set r={saved} in the LoraConfig (lora_r) to resume; or keep {now}, and start without the checkpoint",
            Change("peft", "r", saved),
        )
    if breach.subject and _lacks_only_frozen(failure, difference):
        finding.summary = f"{what} lacks the frozen weights, and was loaded strictly"
        finding.evidence.append("They are frozen here. A save with exclude_frozen_parameters leaves such weights out.")
        finding.fix = (
            "pass load_module_strict=False to load_checkpoint, and load the frozen weights from the base model"
        )
    return finding


CAUSE = Cause(
    "checkpoint-mismatch",
    __doc__,
    symptoms=("resume-failure",),
    law=Law.WHOLE_CHECKPOINT,
    refines={OtherWorld: _other_world, OtherWeights: _other_weights},
)
