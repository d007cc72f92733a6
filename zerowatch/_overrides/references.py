"""Which reference runs a rehearsal makes, and in what order. It stops at the first difference."""

from __future__ import annotations

import os
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from zerowatch._format import fingerprints
from zerowatch._format.fingerprints import Condition, Fingerprints
from zerowatch._format.rehearsal import RANKS, Report
from zerowatch._known.differences import difference_in
from zerowatch._overrides.trial import current

_SPARE_SECONDS = 15  # for the verdict


def _read(condition: Condition) -> Fingerprints:
    """Only what every rank has written: a missing shard would look like a difference."""
    ranks = 1 if condition in ("split", "saved") else RANKS
    files = [current().plan.folder("fingerprints") / f"{condition}-{rank}" for rank in range(ranks)]
    lines = [file.read_bytes().split(b"\n")[:-1] if file.exists() else [] for file in files]
    each_rank = [fingerprints.decode(own).get(condition, {}) for own in lines]
    summed = fingerprints.decode(line for own in lines for line in own).get(condition, {})
    return {moment: values for moment, values in summed.items() if all(moment in rank for rank in each_rank)}


def _stages_of_base() -> dict[str, dict[str, Any]]:
    return {report.text: report.facts for report in reversed(current().plan.reports()) if report.kind == "base-stage"}


def saved_folder() -> str:
    return str(_stages_of_base()["save"]["folder"])


def _why_not(condition: Condition, base: Fingerprints) -> str | None:
    trial = current()
    schedule = next((report.facts for report in trial.plan.reports() if report.kind == "schedule"), None)
    if time.time() > trial.plan.deadline - 2 * _SPARE_SECONDS:
        return "the time ran out, which --minutes raises"
    if condition in ("base", "unsharded", "again"):
        return None
    if schedule is None:
        return "that needs a Trainer"
    if condition == "saved":
        has_output = any(moment.quantity == "output" for moment in base)
        return None if has_output else "trainer.save_model() saved no model that takes token ids"
    if schedule["generates"]:
        return "the job samples its own batches"
    if condition == "split":
        return "the job does not accumulate" if schedule["real"]["accumulation"] == 1 else None
    return (
        None
        if _stages_of_base().get("checkpoint", {}).get("resumable")
        else "the job leaves no checkpoint to go on from"
    )


def seconds_allowed(job_seconds: float) -> float:
    return min(30 + 4 * job_seconds, current().plan.deadline - time.time() - _SPARE_SECONDS)


def conditions() -> Iterator[Condition]:
    """The caller makes each run before it asks for the next."""
    trial = current()
    runs: dict[Condition, Fingerprints] = {}
    order: tuple[Condition, ...] = ("base", "unsharded", "saved", "resumed", "split")
    for condition in order:
        if why := _why_not(condition, runs.get("base", {})):
            trial.plan.send(Report("not-compared", condition, {"why": why}))
        else:
            trial.resume_from = _stages_of_base()["checkpoint"]["resumable"] if condition == "resumed" else None
            yield condition
            if run := _read(condition):
                runs[condition] = run
        trial.resume_from = None
        if not any(moment.quantity == "update" for moment in runs.get("base", {})):
            return
        difference = difference_in(runs)
        if difference and difference.reference in ("unsharded", "resumed") and "again" not in runs:
            yield "again"
            runs["again"] = _read("again")
            if difference.moment not in runs["again"]:
                trial.plan.send(Report("not-compared", condition, {"why": "the job could not be run a second time"}))
                del runs[condition], runs["again"]
        summed = Path(trial.plan.scratch, "summed-fingerprints")
        summed.with_suffix(".new").write_bytes(fingerprints.encode_all(runs))
        os.replace(summed.with_suffix(".new"), summed)
        if difference_in(runs):
            return
