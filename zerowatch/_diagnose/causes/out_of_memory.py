"""A rank ran out of memory.

The finding has that rank's ledger, and says which story it is: the job never fitted; one batch was larger than all
before it; evaluation, generation or saving needs more than training; the allocator holds memory that it cannot use;
something else holds the device's memory; or host memory could not be pinned.
[My job runs out of memory](../memory.md) has each. Growth and a model that was loaded whole have causes of their
own.

**Fix.** The finding names the settings that free the most, each with its bytes.
"""

from __future__ import annotations

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.describe.failing_batch import add_failing_batch
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import amount, counted
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.resources.exhaustion import Exhaustion
from zerowatch._diagnose.model.resources.ledger import growth_outside, peaks
from zerowatch._format.layout import PhaseName
from zerowatch._known.advice import Advice, Change, joined

_PART_OF_PHASE: dict[PhaseName, str] = {"generate": "generation", "evaluate": "evaluation", "save": "saving"}
_HALVE = "halve the micro-batch and double the accumulation, or turn activation checkpointing on"
_Story = tuple[str, list[str], str]  # the summary, its evidence, and the fix

CAP_THE_LENGTH = "cap the length (max_length, or truncation in the collator), or drop the few longest examples"
FIND_WHAT_GREW = "look for what the script or its data loader keeps as it goes: outputs, a cache, or a growing list"
_FIND_THE_OTHER_USER = (
    "see with nvidia-smi what else is on that GPU: another job, a leftover process, a vLLM server, or other ranks that "
    "use it before they call torch.cuda.set_device"
)
_FIND_THE_OTHER_ALLOCATOR = (
    "look for a library with an allocator of its own, such as TensorFlow, JAX or CuPy, and limit it"
)
_UNPIN_OFFLOAD = Advice(
    "set pin_memory to false in offload_optimizer and offload_param, or give the job more host memory",
    Change("deepspeed", "zero_optimization.offload_optimizer.pin_memory", False),
    Change("deepspeed", "zero_optimization.offload_param.pin_memory", False),
)
_UNPIN_BATCHES = Advice(
    "turn the DataLoader's pin_memory off (dataloader_pin_memory=False), or give the job more host memory",
    Change("trainer", "dataloader_pin_memory", False),
)
FOR_PART = {
    "evaluation": "lower per_device_eval_batch_size; with compute_metrics, set eval_accumulation_steps, or shrink the "
    "logits in preprocess_logits_for_metrics",
    "generation": "generate fewer or shorter sequences at a time",
    "saving": "turn stage3_gather_16bit_weights_on_model_save off, and convert the checkpoint later with "
    "zero_to_fp32.py",
}


def _large_batch(exhaustion: Exhaustion) -> _Story | None:
    # Memory is at its usual height only from the third step on. Before, a little more length is not to blame.
    given = exhaustion.larger_input(1.05 if exhaustion.steps_taken >= 2 else 2)
    if given is None or given.largest is None:
        return None
    name = f"Input {given.name}" if given.name.isdecimal() else f"`{given.name}`"
    before = counted(given.earlier_passes, "pass", "passes")
    evidence = [f"{name} had shape {given.shape}, and at most {given.largest} in the {before} before."]
    is_more_rows = given.shape[1:] == given.largest[1:]
    fix = f"keep to {given.largest[0]} rows in a pass" if is_more_rows else CAP_THE_LENGTH
    return "at a batch that was larger than all before it", evidence, fix


def _pinning(exhaustion: Exhaustion) -> _Story | None:
    if not exhaustion.is_pinning:
        return None
    is_loader = any(frame.library.startswith("torch.utils.data") for frame in exhaustion.failure.frames)
    evidence = ["CUDA words that as its own error, but the call asked for page-locked memory on the host."]
    return "while it was being pinned", evidence, _UNPIN_BATCHES if is_loader else _UNPIN_OFFLOAD


def _crowded_out(exhaustion: Exhaustion) -> _Story | None:
    figures = exhaustion.figures
    if figures is None or not exhaustion.is_crowded_out:
        return None
    evidence = [
        f"Of the device's {amount(figures.capacity)}, {amount(figures.outside_torch)} lay outside its allocator."
    ]
    if figures.process is None:
        return "because much of it was held elsewhere", evidence, _FIND_THE_OTHER_USER
    others = figures.capacity - figures.free - figures.process
    if 2 * others > figures.outside_torch:
        evidence = [f"Other processes held {amount(others)} of the device's {amount(figures.capacity)}."]
        return "because other processes held much of it", evidence, _FIND_THE_OTHER_USER
    return "because this process held much of it outside torch", evidence, _FIND_THE_OTHER_ALLOCATOR


def _fragmented(exhaustion: Exhaustion) -> _Story | None:
    figures = exhaustion.figures
    advice = exhaustion.failure.process.settings.expand_segments
    if figures is None or advice is None or not exhaustion.request:
        return None
    if figures.cached < max(exhaustion.request, (figures.allocated + figures.cached) // 10):
        return None
    idle = amount(figures.cached)
    evidence = [f"The allocator had reserved {idle} more than it had given out, in pieces too small for that."]
    return (
        "although enough was reserved and not allocated",
        evidence,
        joined(", ", [advice, Advice(f"to free up to {idle}")]),
    )


def _grown(exhaustion: Exhaustion) -> _Story | None:
    level = exhaustion.level_between_steps
    grown = growth_outside(exhaustion.failure.process, exhaustion.pool, level) if level else 0
    if not grown:
        return None
    evidence = [f"Between steps it held {amount(grown)} more than after the second, in no tensor of DeepSpeed's."]
    return "after it had grown", evidence, FIND_WHAT_GREW


def _in_a_pause(exhaustion: Exhaustion) -> _Story | None:
    failure = exhaustion.failure
    phase = next((name for name in _PART_OF_PHASE if failure.moment.phase(name)), None)
    if phase is None:
        return None
    part = _PART_OF_PHASE[phase]
    evidence = []
    seen = peaks(failure.process, exhaustion.pool)
    if training := [seen[name].size for name in ("forward", "backward", "optimizer") if name in seen]:
        evidence.append(f"Training itself had fitted, with a peak of {amount(max(training))}.")
    fix = FOR_PART[part]
    if part == "generation" and failure.process.settings.can_generate_ungathered:
        fix += ", or set ds3_gather_for_generation=False"
    return f"in {part}", evidence, fix


def _story(exhaustion: Exhaustion) -> _Story:
    failure = exhaustion.failure
    accounts = exhaustion.accounts
    savings = accounts.savings() if accounts else []
    for tell in (_pinning, _crowded_out, _in_a_pause, _large_batch, _fragmented, _grown):
        if story := tell(exhaustion):
            return story
    is_in_pass = failure.moment.phase("forward", "backward")
    if is_in_pass and exhaustion.pool == "host" and accounts and accounts.is_for_compute:
        savings.insert(0, _HALVE)
    taken = exhaustion.steps_taken
    fix = joined("; ", savings) or "ask for more memory, or allocate less at that line"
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
    finding = failure.finding(f"{exhaustion.pool} memory ran out {when}".rstrip(), evidence=evidence, fix=fix)
    if _large_batch(exhaustion):
        add_failing_batch(finding, failure)
    finding.evidence += exhaustion.facts()
    return finding


CAUSE = Cause("out-of-memory", __doc__, law=Law.STEADY, explain=explain, is_fixed_in_code=False)
