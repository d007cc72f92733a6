"""Finds the cause `checkpoint-mismatch` in a recording."""

from __future__ import annotations

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import checkpoint_mismatch as known
from zerowatch._read.names import tensors_of


def _frozen_and_missing(failure: Failure) -> list[str]:
    if "Missing key" not in failure.message or "Unexpected key" in failure.message:
        return []
    phase = failure.moment.phase("load")
    engine = failure.names.engine(phase.engine if phase else None)
    table = next((table for table in failure.names.model_tables[::-1] if engine and table.id == engine.model), None)
    frozen = [t.name for t in tensors_of(table) if t.kind == "parameter" and not t.trainable] if table else []
    return [name for name in frozen if name in failure.message]


def explain(case: Case, failure: Failure) -> Finding | None:
    load = failure.failed_load
    if load is None or load.saved_ranks is None:
        return None
    sites = [failure.site("the load")]
    # Without shared storage a rank sees only its own host's files, so the error must not be about their contents.
    if load.saved_ranks > load.world or (load.saved_ranks < load.world and not failure.is_about_a_state_dict):
        savers = counted(load.saved_ranks, "rank")
        is_stated = any("DP world size" in other.message for other in case.failures)
        evidence = [f"It has the files of {savers}, and each is a slice for that number."]
        if load.saved_ranks < load.world and not is_stated:
            evidence.append("A checkpoint whose last ranks' files are lost, or are on another host, looks the same.")
        return failure.finding(
            f"the checkpoint {load.tag} was saved by {savers}, and this job has {load.world}",
            symptom="resume-failure",
            confidence="established" if is_stated or load.saved_ranks > load.world else "likely",
            sites=sites,
            evidence=evidence,
            fix=known.same_ranks(load.saved_ranks),
        )
    if frozen := _frozen_and_missing(failure):
        return failure.finding(
            f"the checkpoint {load.tag} lacks the frozen weights, and was loaded strictly",
            parameters=frozen[:8],
            sites=sites,
            evidence=[
                f"{some(frozen)} are frozen here. A save with exclude_frozen_parameters leaves such weights out."
            ],
            confidence="likely",
            fix=known.LOAD_LOOSELY,
        )
    if not failure.is_about_a_state_dict:
        return None
    return failure.finding(
        f"the checkpoint {load.tag} does not fit this model and optimizer",
        confidence="likely",
        sites=sites,
        evidence=["This rank's files could be read. Their contents have other sizes or keys."],
        fix=known.SAME_MODEL,
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=3)
