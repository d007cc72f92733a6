"""The job computes something else than a run that must agree with it.

A [rehearsal](../rehearsal.md#reference-runs) runs the job again in float32: without ZeRO-3, from a checkpoint, on one
rank, and from its saved model. It also compares its ranks. The finding is the first difference, since every later one
may follow from it. It does not say why they differ, so it is `likely`. If zerowatch has also caught the line, or knows
the bug of a release, that finding gets the difference as evidence.

**Fix.** It depends on what differs first. For first weights or a movement outside the optimizer, look for a write
outside `GatheredParameters`. For a gradient, look for a module that does not run in every pass. For the optimizer's
step, use one that treats each value alike, such as AdamW. `run.plot("fingerprints")` shows which weights parted.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._format.fingerprints import Moment, Quantity
from zerowatch._known.advice import Advice
from zerowatch._known.differences import Comparison, Gap, difference_in
from zerowatch._known.silent_bugs import SILENT_BUGS

_NOUNS: dict[Quantity, str] = {
    "loaded": "the loaded values",
    "first": "the first values",
    "drift": "the changes outside the optimizer",
    "weights": "the values",
    "gradient": "the gradients",
    "update": "the optimizer's steps",
    "loss": "the loss",
    "rate": "the learning rate",
    "batch": "the batch",
}
_GATHER = "write to a weight only inside deepspeed.zero.GatheredParameters(weight, modifier_rank=0), on every rank"
_UPGRADE = Advice("if your code does not explain it, rehearse with the newest DeepSpeed and transformers")
_FIXES: dict[str, str] = {
    "loaded": Advice("rehearse with the newest transformers; or load the model without zero.Init, if it fits"),
    "first": f"{_GATHER}; or build the model without zero.Init, if it fits",
    "drift": _GATHER,
    "gradient": f"run every trainable module in every pass, and give each forward one backward; {_UPGRADE}",
    "update": "use an optimizer that treats each value alike, such as AdamW: ZeRO-3 hands it flat shards, and not "
    "weights",
    "ranks": "give every rank the same buffers: set the same seed before the model is built, or broadcast them",
    "saved": "save with trainer.save_model() on every rank; with an adapter, put all else that differs from the base "
    "model in modules_to_save",
    "resumed": f"keep whatever training changes in the checkpoint, and restore it before the next step; {_UPGRADE}",
    "split": f"in a compute_loss of your own, divide by num_items_in_batch, or set the trainer's "
    f"model_accepts_loss_kwargs to False; {_UPGRADE}",
}


def _subject(moment: Moment, gaps: list[Gap]) -> str:
    if moment.quantity in ("loss", "rate", "batch"):
        return _NOUNS[moment.quantity]
    return f"{_NOUNS.get(moment.quantity)} of {counted(len(gaps), 'weight')} of {moment.model}"


def describe(difference: Comparison, moment: Moment) -> tuple[str, str]:
    """A headline, and a sentence with the figures."""
    gaps = difference.gaps
    worst = max(gaps, key=lambda gap: gap.share)
    names = some([gap.name for gap in gaps])
    if difference.reference == "ranks":
        return (
            f"the ranks hold different buffers in {moment.model}",
            f"Before the first step, rank 1 differs from rank 0 in {names}.",
        )
    if difference.reference == "saved":
        return (
            "the saved model is not the trained one",
            f"Loaded without DeepSpeed, its logits differ from the trained model's by {worst.share:.1%}.",
        )
    if difference.reference == "split":
        return "the size of the gradients depends on how the batch is split", (
            f"With two ranks that accumulate 2 batches each, they are {worst.size / worst.reference_size:.3g} times "
            f"those of one rank that accumulates the same 4."
        )
    if difference.reference == "resumed":
        return "the resumed job does not go on where it stopped", (
            f"At step {moment.step}, a job that was resumed differs from one that never stopped in "
            f"{_subject(moment, gaps)}, by up to {worst.share:.1%} ({names})."
        )
    return _without_zero(moment, gaps, worst)


def _without_zero(moment: Moment, gaps: list[Gap], worst: Gap) -> tuple[str, str]:
    summary = f"ZeRO-3 changes {_subject(moment, gaps)}"
    names = some([gap.name for gap in gaps])
    if moment.quantity in ("drift", "update") and not any(gap.size for gap in gaps):
        weights = f"{counted(len(gaps), 'weight')} of {moment.model}"
        return (
            f"under ZeRO-3, {weights} did not move",
            f"At step {moment.step}, {weights} did not move ({names}). Without ZeRO-3 they did.",
        )
    if moment.quantity == "first":
        return (
            summary,
            f"Before the first step, {worst.name} has a spread of {worst.size:.3g}. Without ZeRO-3 it has "
            f"{worst.reference_size:.3g}.",
        )
    return (
        summary,
        f"At step {moment.step}, a run without ZeRO-3 differs in {_subject(moment, gaps)}, by up to {worst.share:.1%} "
        f"({names}).",
    )


_SHOWS_IN = {"optimizer-on-shards": "update", "schedule-restarts": "resumed"}


def _kind(difference: Comparison, moment: Moment) -> str:
    return moment.quantity if difference.reference == "unsharded" else difference.reference


def survey(case: Case) -> Iterator[Finding]:
    difference = difference_in(case.run.fingerprints)
    if difference is None or (moment := difference.moment) is None:
        return
    summary, sentence = describe(difference, moment)
    evidence = [sentence]
    if difference.noise is not None and moment.quantity != "first":
        evidence.append(f"Two runs of the job itself agree there to within {max(difference.noise, 1e-5):.3%}.")
    engine = next((note for note in case.run.first.pinned(notes.Engine) if note.trains), None)
    is_of_the_optimizer = _kind(difference, moment) == "update"
    if engine and is_of_the_optimizer:
        evidence.append(f"The gradients agree. The optimizer is {engine.optimizer}.")
    has_weights = difference.reference in ("ranks", "unsharded", "resumed") and moment.quantity not in (
        "loss",
        "rate",
        "batch",
    )
    names = [gap.name for gap in difference.gaps] if has_weights else []
    yield Finding(
        summary,
        severity="warning",
        confidence="likely",
        ranks=[1] if difference.reference == "ranks" else sorted(case.run.ranks),
        step=None if difference.reference == "saved" else moment.step,
        model=moment.model or None,
        parameters=names,
        modules=list(dict.fromkeys(name.rpartition(".")[0] for name in names))[:8],
        sites=[Site.of("where the engine was built", case.run.first.names.site(engine.site))]
        if engine and is_of_the_optimizer
        else [],
        evidence=evidence,
        fix=_FIXES.get(_kind(difference, moment), _UPGRADE),
    )


def join(case: Case, findings: list[Finding]) -> list[Finding]:
    """A finding that explains the difference takes it as evidence."""
    ours = next((finding for finding in findings if finding.cause == CAUSE.code), None)
    difference = difference_in(case.run.fingerprints) if ours else None
    if ours is None or difference is None or difference.moment is None:
        return findings
    others = [finding for finding in findings if finding is not ours]
    bugs = {bug.what for bug in SILENT_BUGS if _kind(difference, difference.moment) in bug.shows_in}
    for finding in others:
        names_a_weight = finding.severity != "info" and not set(finding.parameters).isdisjoint(ours.parameters)
        is_foreseen = _SHOWS_IN.get(finding.cause or "") == _kind(difference, difference.moment)
        if names_a_weight or is_foreseen or finding.summary in bugs:
            finding.evidence += ours.evidence
            finding.parameters = finding.parameters or ours.parameters
            finding.severity = "warning" if finding.severity == "info" else finding.severity
            return others
    return findings


CAUSE = Cause("differs-from-reference", __doc__, survey=survey, evidence="own")
