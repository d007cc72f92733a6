"""The known causes of a symptom that a recording rules out. Advice must never contradict what was recorded."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.causes import (
    copy_of_partitioned,
    late_external_parameter,
    model_changed_after_init,
    model_without_engine,
    optimizer_mismatch,
    renumbered_while_recording,
    second_backward,
    short_accumulation_window,
)
from zerowatch._known.laws import Law
from zerowatch._known.releases import VersionedFix
from zerowatch._known.symptom import KnownCause, Setting

# A cause leaves one of these notes wherever its probe is on.
_LEAVES_A_NOTE: dict[str, tuple[str, tuple[type[notes.Note], ...]]] = {
    copy_of_partitioned.CAUSE.code: ("weights", (notes.Copy,)),
    late_external_parameter.CAUSE.code: ("blind-spots", (notes.ExternalParameter,)),
    model_changed_after_init.CAUSE.code: ("setup", (notes.LateParameters, notes.LateModules)),
    optimizer_mismatch.CAUSE.code: ("setup", (notes.GroupsDropped,)),
    renumbered_while_recording.CAUSE.code: ("coordinator", (notes.TraceUnreadable,)),
    short_accumulation_window.CAUSE.code: ("engine", (notes.OpenWindow,)),
}


def _has_setting(failure: Failure, setting: Setting) -> bool:
    process = failure.process
    if setting == "peft":
        return "peft" in process.versions
    if setting == "called-by-accelerate":
        return any(frame.package in ("accelerate", "transformers") for frame in failure.frames)
    if setting == "no-launcher":
        return process.header.world == 1 and "LOCAL_RANK" not in process.header.environment
    zero = [engine.config.get("zero_optimization", {}) for engine in process.pinned(notes.Engine)]
    if setting == "stage-3":
        return not zero or any(section.get("stage") == 3 for section in zero)
    return not zero or any(section.get("zero_quantized_weights") for section in zero)


def _is_about_unused_libraries(known: KnownCause, failure: Failure) -> bool:
    """Whether every release that would end it is of a library that the job never imported."""
    releases = [*known.affected.fixed_in]
    if isinstance(known.fix, VersionedFix) and known.cause is None:
        releases.append(known.fix.release)
    versions = failure.process.versions
    return bool(releases and versions) and not any(release.library in versions for release in releases)


def is_vetoed(case: Case, failure: Failure, known: KnownCause) -> bool:
    process, cause = failure.process, known.cause
    if process.damage:
        return False
    if known.needs and not _has_setting(failure, known.needs):
        return True
    if _is_about_unused_libraries(known, failure):
        return True
    if cause is None:
        return False
    if cause.law is Law.SAME_COLLECTIVES:
        return (
            len(case.alignment.ranks) == case.run.world and not case.alignment.conflict and not case.alignment.pending
        )
    if cause is model_without_engine.CAUSE:
        model = failure.note.model
        return not failure.note.in_module_call or (model is not None and model.model is not None)
    if cause is second_backward.CAUSE:
        return [bool(call.site) for call in failure.last_pass.backwards] == [True]
    if cause.code in _LEAVES_A_NOTE and not process.header.joined_late:
        probe, kinds = _LEAVES_A_NOTE[cause.code]
        return process.has_probe(probe) and not any(process.last(kind) for kind in kinds)
    return False
