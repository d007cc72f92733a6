"""A loss or a gradient was NaN or infinite.

One rank's bad value is averaged into every rank's gradients. What happens next depends on the precision and the
release. fp16 skips the step. With bf16 or fp32, DeepSpeed 0.20.3 skips it too, and 0.19.5 and earlier apply it, so
the weights are NaN from then on. From 0.16.6 to 0.19.5 the logged gradient norm hides that: it reads 1.0, or another
square root. Trainer also hides a NaN loss, and logs 0 or an average of earlier ones.

The finding gives the first rank and step, and whether the value came from an input, the forward pass or the backward
pass. `ZEROWATCH=deep` names the module, at the cost of a synchronisation in each.

**Fix.** Guard the operation: a mean over no labels, a softmax over nothing, a division, logarithm or root at zero. If
the weights were spoilt, resume from a checkpoint before that step.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import replace

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._streaks import first_streak
from zerowatch._diagnose.findings.batches import add_batch
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._format import layout, notes
from zerowatch._known.warnings import not_finite as known
from zerowatch._read.files import indexes, kinds
from zerowatch._read.names import expand
from zerowatch._read.process import Process

_ORDER = ("input", "forward", "backward")
_ABOUT_NAN = re.compile(r"\b(nan|inf)\b|finite", re.IGNORECASE)
_Sighting = tuple[Process, notes.NotFinite]


def _sightings(case: Case) -> list[_Sighting]:
    """Earliest first. A NaN loss over no labels is left to the finding about those, if there is one."""
    found = [(process, note) for process in case.run.processes for note in process.pinned(notes.NotFinite)]
    if first_streak(case, "masked"):
        found = [(process, note) for process, note in found if note.tokens != 0 or note.is_applied]
    return sorted(found, key=lambda sighting: (sighting[1].at_step, _ORDER.index(sighting[1].where)))


def _backward_order(process: Process, note: notes.NotFinite) -> list[str]:
    chapters = [chapter for chapter in process.stream.chapters() if chapter.step == note.at_step]
    codes = [process.stream.codes(chapter) for chapter in chapters]
    entered = (index for part in codes for index in indexes(part[kinds(part) == layout.BACKWARD]).tolist())
    return [process.names.module(index).name for index in dict.fromkeys(entered)]


def _place_in_backward(finding: Finding, origins: list[_Sighting]) -> None:
    """A bad gradient flows on toward the input, so the first weight that has one is nearest to its source."""
    process, note = origins[0]
    if own := [(p, n) for p, n in origins if n.first_parameter is not None]:
        finding.ranks = [p.rank for p, _ in own]
        weight = next(iter(own[0][0].names.parameter(own[0][1].first_parameter)), None)
        if weight is not None:
            finding.modules = [weight.module]
            finding.parameters = [weight.name]
            finding.evidence.append(f"The first gradient that was not finite was that of {weight.name}.")
        return
    if len(finding.ranks) > 1:
        finding.evidence.append("Gradients are averaged over the ranks, so it may have begun on any of them.")
    place = {name: position for position, name in enumerate(_backward_order(process, note))}
    spoilt = [process.names.parameter(number) for number in {n for _, each in origins for n in expand(each.parameters)}]
    # A tied weight is spoilt by the last of its uses.
    last_uses = [max(aliases, key=lambda weight: place.get(weight.module, -1)) for aliases in spoilt if aliases]
    weights = sorted(
        (w for w in last_uses if w.module in place), key=lambda weight: (place[weight.module], weight.name)
    )
    if weights:
        finding.modules = [weights[0].module]
        finding.parameters = [weights[0].name]
        finding.evidence.append(
            f"In the order of backward, the first weight with such a gradient is {weights[0].name}. So it arose in "
            "that module, or in the code that comes after it in forward."
        )


def _place_in_forward(finding: Finding, process: Process, note: notes.NotFinite) -> None:
    if note.tokens == 0:
        finding.evidence.append("Every label of that micro-batch was masked (-100), so its mean loss is 0/0.")
    name = f"Input {note.input}" if str(note.input).isdecimal() else f"`{note.input}`"
    if note.input and note.where != "input":
        finding.evidence.append(f"{name} held -inf, which is sound only in a mask.")
    if note.where == "input":
        finding.evidence.append(f"{name} held NaN or infinity when the model got it.")
    elif note.output is not None:
        module = process.names.module(note.output.module)
        finding.modules = [module.name]
        if note.output.had_bad_input:
            finding.evidence.append(f"It arose in the code just before {module}, which was the first to be given it.")
        else:
            finding.evidence.append(
                f"{module} was the first module to return NaN or +inf, and its own input was finite."
            )
    elif process.header.deep:
        finding.evidence.append("No module returned NaN or +inf, so it arose in the loss.")
    elif note.tokens != 0:
        subject = "Otherwise it" if note.input else "It"
        finding.evidence.append(f"{subject} arose in the forward pass or in the loss. ZEROWATCH=deep names the module.")


def _fate(case: Case, note: notes.NotFinite, applied: notes.NotFinite | None) -> list[str]:
    if applied is None:
        if not note.is_skipped:
            return ["No gradient was seen to be affected, so it did not reach the weights."]
        skipped = case.run.first.curves(note.engine)["skipped"]
        count = f" In all, {skipped.sum():.0f} of {len(skipped)} recorded steps were skipped." if len(skipped) else ""
        return [f"DeepSpeed skipped that step, so it did not reach the weights.{count}"]
    which = "that step" if applied.at_step == note.at_step else f"another such step, {applied.at_step}"
    saved = applied.checkpoint
    return [
        f"DeepSpeed {case.versions.get('deepspeed', '')} applied {which}, so the weights hold NaN from then on, "
        "whatever gradient norm is logged.",
        f"The last checkpoint before it is {saved.tag}, from step {saved.step}."
        if saved
        else "No checkpoint was saved or loaded before it.",
    ]


def _finding(case: Case) -> Finding | None:
    sightings = _sightings(case)
    if not sightings:
        return None
    process, note = sightings[0]
    first = note.engine, note.at_step, note.where
    origins = [(p, each) for p, each in sightings if (each.engine, each.at_step, each.where) == first]
    applied = next((each for _, each in sightings if each.is_applied), None)
    finding = Finding(
        known.what(note),
        severity="warning",
        ranks=sorted({p.rank for p, _ in origins}),
        step=note.at_step,
        model=process.names.engine_model(note.engine),
        sites=[Site.of("the backward pass of that loss", process.names.site(note.site))],
        fix=known.fix(replace(note, checkpoint=(applied or note).checkpoint), case.versions, applied is not None),
    )
    unseen = sorted({*case.run.missing, *(p.rank for p in case.run.processes if p.damage)} - set(finding.ranks))
    if note.where == "backward" and unseen:
        # Gradients are averaged, so a NaN in the loss of one rank reaches every other in backward.
        finding.summary = "the gradients were not finite, and it is not known where that began"
        finding.confidence = "possible"
        finding.ranks = sorted({*finding.ranks, *unseen})
        finding.evidence.append(
            f"Gradients are averaged over the ranks, and the recording of {rank_list(unseen)} is not whole. It may "
            "have begun there, in the input, the forward pass or the loss."
        )
        finding.fix = f"give explain a whole recording of {rank_list(unseen)}, or run the job again with ZEROWATCH=deep"
    elif note.where == "backward":
        if note.site:
            finding.evidence.append(
                "Every recorded loss of that step was finite, so the NaN or infinity arose in backward."
            )
        _place_in_backward(finding, origins)
    else:
        _place_in_forward(finding, process, note)
    if len(finding.ranks) == 1 or note.where != "backward":
        for origin, seen in [each for each in origins if each[0].rank in finding.ranks][:2]:
            add_batch(finding, origin.rank, seen.at_step, seen.batch)
    finding.evidence += _fate(case, note, applied)
    return finding


def survey(case: Case) -> Iterator[Finding]:
    if finding := _finding(case):
        yield finding


def explain(case: Case, failure: Failure) -> Finding | None:
    is_spoilt = any(note.is_applied for note in failure.process.pinned(notes.NotFinite))
    finding = _finding(case) if is_spoilt and _ABOUT_NAN.search(failure.message) else None
    if finding is None:
        return None
    finding.severity = "error"
    finding.sites.append(failure.site())
    return failure.add_facts(finding)


CAUSE = Cause("not-finite", __doc__, law=Law.LEARNS, explain=explain, survey=survey, evidence="own")
