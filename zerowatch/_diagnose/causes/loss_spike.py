"""The loss or the gradient norm leapt in one step.

A spike is a loss three times the highest of the last 50 steps, and higher by at least 1; or a norm ten times that
highest, and above 1. It is a warning if both leapt, or if it is far above every earlier step of the run, and `info`
otherwise. Below a loss of 0.25 one hard example can do it, so there only the norm makes it a warning.
Losses that touch or cross zero, as in RL, are not examined.

Each rank has its own loss, so a spike on some ranks comes from their batches. The norm is that of all ranks together.

**Fix.** Look at that rank's batch for that step. If every rank's loss leapt, lower the learning rate or clip the
gradients.
"""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes.loss_diverges import shared_rise
from zerowatch._diagnose.findings.batches import add_batch
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.gaps import leave_open
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import loss_spike as known
from zerowatch._read.process import Process

_LATER_STEPS = 10
_STEPS_OF_A_RISE = 50
_LOOK_AT_THE_BATCH = (
    "look at that rank's examples for that step, and drop or mend them; gradient_clipping limits the harm"
)
_STEADY_THE_STEPS = (
    "look at what changed at that step: the data, or the loss; otherwise lower the learning rate, or set "
    "gradient_clipping"
)


def _aftermath(process: Process, spike: notes.Spike) -> list[str]:
    rows = process.curves(spike.engine)
    later = rows.where(rows["step"] > spike.at_step)["loss"][:_LATER_STEPS]
    if len(later) < 2 or not np.isfinite(later).all():
        return []
    return [f"In the next {len(later)} recorded steps, rank {process.rank}'s median loss was {np.median(later):.3g}."]


def _spikes(case: Case) -> list[tuple[Process, notes.Spike]]:
    """Those of the steps in which the loss diverged are a part of that story."""
    spikes = [(process, note) for process in case.run.processes for note in process.pinned(notes.Spike)]
    rise = shared_rise(case)
    told = range(rise.note.at_step, rise.note.at_step + _STEPS_OF_A_RISE) if rise else ()
    return [(process, note) for process, note in spikes if note.at_step not in told]


def survey(case: Case) -> Iterator[Finding]:
    spikes = _spikes(case)
    if not spikes:
        return
    _, first = min(spikes, key=lambda pair: (not pair[1].is_severe, pair[1].at_step))
    together = [(p, note) for p, note in spikes if (note.engine, note.at_step) == (first.engine, first.at_step)]
    in_loss = [(process, note) for process, note in together if note.is_in_loss]
    process, spike = max(in_loss or together, key=lambda pair: pair[1].loss / pair[1].usual_loss)
    ranks = [p.rank for p, _ in in_loss or together]
    evidence = [f"The gradient norm was {spike.grad_norm:.3g}, against a usual {spike.usual_norm:.3g}."]
    is_from_batch = bool(in_loss) and len(ranks) < len(case.run.ranks)
    if is_from_batch:
        evidence.append(f"The weights are the same on every rank, and only the loss of {rank_list(ranks)} leapt.")
    elif in_loss and case.run.world > 1 and not case.run.missing:
        evidence.append("The loss leapt on every rank, so no single batch is to blame.")
    elif not in_loss:
        rise = spike.loss / spike.usual_loss
        evidence = [f"No recorded loss leapt. Rank {process.rank}'s stood highest, at {rise:.2g} times its usual."]
    evidence += _aftermath(process, spike)
    if others := sorted({note.at_step for _, note in spikes} - {spike.at_step}):
        evidence.append(f"Other steps with a spike: {some(others, 6)}.")
    finding = Finding(
        known.what(spike),
        severity="warning" if first.is_severe else "info",
        ranks=ranks,
        step=spike.at_step,
        model=process.names.engine_model(spike.engine),
        sites=[Site.of("the backward pass", process.names.site(spike.site))],
        evidence=evidence,
        fix=_LOOK_AT_THE_BATCH if is_from_batch else _STEADY_THE_STEPS,
    )
    if is_from_batch:
        add_batch(finding, process.rank, spike.at_step, spike.batch)
    elif case.run.missing:
        leave_open(finding, case.run.missing, "One rank's batch can do this")
    yield finding


CAUSE = Cause("loss-spike", __doc__, law=Law.LEARNS, survey=survey, is_fixed_in_code=False, needs_real_job=True)
