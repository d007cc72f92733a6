"""Finds the cause `parameters-differ` in a recording."""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.describe.divergence import divergence_finding
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.ranks.builds import Built, ParameterDifference
from zerowatch._diagnose.rules import Rule
from zerowatch._known.causes import parameters_differ as known


def _first_difference(usual: Built, odd: Built) -> tuple[str, str, list[str], str]:
    """The kind of difference, a sentence on it, the parameters, and the fix."""
    ours, theirs = rank_list(usual.ranks), rank_list(odd.ranks)
    for side, other in ((usual, odd), (odd, usual)):
        known_there = {entry.name for entry in other.entries}
        if lone := [entry.name for entry in side.entries if entry.name not in known_there]:
            sentence = f"{rank_list(side.ranks).capitalize()} built {some(lone)}, and {rank_list(other.ranks)} did not."
            return "different parameters", sentence, lone[:8], known.SAME_MODULES
    a, b = next(pair for pair in zip(usual.entries, odd.entries, strict=True) if pair[0] != pair[1])
    if a.name != b.name:
        sentence = f"Where {ours} has {a.name}, {theirs} has {b.name}. ZeRO-3 pairs weights by their order alone."
        return "their parameters in different orders", sentence, [a.name, b.name], known.SAME_ORDER
    if a.shape != b.shape:
        sentence = f"{a.name} has shape {a.shape} on {ours}, and {b.shape} on {theirs}."
        return f"{a.name} with different shapes", sentence, [a.name], known.SAME_SHAPE
    if a.dtype != b.dtype:
        sentence = f"{a.name} is {a.dtype} on {ours}, and {b.dtype} on {theirs}."
        return f"{a.name} with different dtypes", sentence, [a.name], known.SAME_DTYPE
    trains, is_frozen = (ours, theirs) if a.trainable else (theirs, ours)
    sentence = f"{a.name} is trainable on {trains}, and frozen on {is_frozen}."
    return f"{a.name} frozen on some ranks only", sentence, [a.name], known.SAME_FROZEN


def _before_the_engine(case: Case, difference: ParameterDifference) -> Finding:
    kind, sentence, parameters, fix = _first_difference(difference.usual, difference.odd)
    process, note = difference.odd.process, difference.odd.note
    is_fatal = case.is_divergence_fatal and case.is_build_recent
    failure = next((failure for failure in case.failures if failure not in case.own_failures), None)
    evidence = [sentence]
    if not is_fatal:
        evidence.append("The ranks' slices then do not belong to the same weights. Do not trust this job's results.")
    return Finding(
        f"ranks built {kind}",
        symptom=case.collective_symptom if is_fatal else None,
        severity="error" if is_fatal else "warning",
        ranks=difference.ranks,
        step=note.step,
        modules=list(dict.fromkeys(name.rpartition(".")[0] for name in parameters)),
        parameters=parameters,
        model=note.class_,
        sites=[Site.of("where the engine was built", process.names.site(note.site))],
        error=failure.headline if failure and is_fatal else None,
        evidence=evidence,
        fix=fix,
    )


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if case.parameter_difference:
        yield _before_the_engine(case, case.parameter_difference)
    elif divergence and divergence.kind == "build":
        yield divergence_finding(
            case,
            divergence,
            "ranks built different parameters under zero.Init",
            ["zero.Init sends each weight from rank 0 as it is built, so all need one shape, dtype and order."],
            ranks=divergence.minority,
            fix=f"{known.SAME_MODULES}; if a size differs, {known.SAME_SHAPE}",
        )


RULE = Rule(known.CAUSE, survey=survey, precedence=1)
