"""Which laws held up to a failure that has no known cause. One that the recording cannot vouch for is left out."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.weights.emptiness import may_be_about_emptiness
from zerowatch._format import notes
from zerowatch._known.laws import Law

_ABOUT_OPERANDS = re.compile(r"dtype|scalar type|same type|device|grad|[Ii]nference|in-?place|index|out of bounds")
_CHANGES = (notes.LateParameters, notes.LateModules, notes.TrainableChanged, notes.GroupsDropped, notes.TraceUnreadable)


def _verdicts(case: Case, failure: Failure) -> dict[Law, bool]:
    process, run = failure.process, case.run
    has_engine = bool(process.pinned(notes.Register)) and process.has_probe("modules")
    are_comparable = run.world > 1 and len(case.alignment.ranks) == run.world
    have_built = len(case.ranks_with(notes.Build)) == run.world
    backwards = failure.last_pass.backwards if has_engine else []
    has_trained = has_engine and (failure.origin.step > 0 or bool(backwards))
    is_backward_sound = len(backwards) <= 1 and all(call.reached for call in backwards)
    has_empty_weight = any(tensor.status and tensor.on_line and tensor.shape == [0] for _, tensor in failure.tensors())
    reads = process.pinned(notes.ExternalParameter)
    has_changed = any(map(process.last, _CHANGES)) or any(read.step > 0 for read in reads)
    can_read_error = has_engine and not failure.is_redacted
    loads = [note for note in process.notes(notes.Checkpoint) if note.action == "load"]
    return {
        Law.SAME_BUILD: are_comparable and have_built and not (case.parameter_difference or case.group_difference),
        Law.SAME_COLLECTIVES: are_comparable and not (case.divergence or case.alignment.lost_conflict),
        Law.ONE_BACKWARD: has_trained and is_backward_sound and not failure.moment.phase("backward"),
        Law.WHOLE_WEIGHTS: can_read_error and not has_empty_weight and not may_be_about_emptiness(failure.message),
        Law.HOOKED_MODEL: has_engine and process.has_probe("setup") and not has_changed,
        Law.OPERANDS_AGREE: can_read_error and not _ABOUT_OPERANDS.search(failure.message),
        Law.WHOLE_CHECKPOINT: bool(loads) and not any(note.failed or note.missing for note in loads),
    }


def describe_laws(case: Case, failure: Failure) -> list[str]:
    held = (
        [] if failure.process.damage else [law.value for law, has_held in _verdicts(case, failure).items() if has_held]
    )
    return [f"No breach was found of these laws: {'; '.join(held)}."] if held else []
