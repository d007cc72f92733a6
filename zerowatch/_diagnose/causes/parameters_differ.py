"""Ranks built different parameters.

ZeRO-3 pairs the ranks' weights by their order alone, and gives each rank a slice. If a shape or a dtype differs, the
first collective on that weight fails or hangs. If only the order differs, the slices of different weights are joined,
and nothing may be raised at all. A head that is sized from a rank's own shard of the data does the first. Building
modules from a `set` of strings does the second, because each process hashes them differently.

**Fix.** Build the model from values that are the same on every rank. Compute sizes from the whole data set, or
broadcast them, and sort whatever is iterated over.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import divergence_finding
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.ranks.builds import Built, ParameterDifference

_SAME_SHAPE = "take that size from something that all ranks share, such as the whole data set, or broadcast it first"
_SAME_DTYPE = "load or cast the model to one dtype on every rank"
_SAME_ORDER = "create the modules in one order on every rank: sort any set or listing that they are built from"
_SAME_MODULES = "build the same modules on every rank, even those that only one rank will use"


def _first_difference(usual: Built, odd: Built) -> tuple[str, str, list[str], str]:
    """The kind of difference, a sentence on it, the parameters, and the fix."""
    ours = rank_list(usual.ranks)
    theirs = rank_list(odd.ranks)
    for side, other in ((usual, odd), (odd, usual)):
        known_there = {entry.name for entry in other.entries}
        if lone := [entry.name for entry in side.entries if entry.name not in known_there]:
            sentence = f"{rank_list(side.ranks).capitalize()} built {some(lone)}, and {rank_list(other.ranks)} did not."
            return "different parameters", sentence, lone[:8], _SAME_MODULES
    a, b = next(pair for pair in zip(usual.entries, odd.entries, strict=True) if pair[0] != pair[1])
    if a.name != b.name:
        sentence = f"Where {ours} has {a.name}, {theirs} has {b.name}. ZeRO-3 pairs weights by their order alone."
        return "their parameters in different orders", sentence, [a.name, b.name], _SAME_ORDER
    if a.shape != b.shape:
        sentence = f"{a.name} has shape {a.shape} on {ours}, and {b.shape} on {theirs}."
        return f"{a.name} with different shapes", sentence, [a.name], _SAME_SHAPE
    if a.dtype != b.dtype:
        sentence = f"{a.name} is {a.dtype} on {ours}, and {b.dtype} on {theirs}."
        return f"{a.name} with different dtypes", sentence, [a.name], _SAME_DTYPE
    trains, is_frozen = (ours, theirs) if a.trainable else (theirs, ours)
    sentence = f"{a.name} is trainable on {trains}, and frozen on {is_frozen}."
    return f"{a.name} frozen on some ranks only", sentence, [a.name], "freeze the same weights on every rank"


def _before_the_engine(case: Case, difference: ParameterDifference) -> Finding:
    kind, sentence, parameters, fix = _first_difference(difference.usual, difference.odd)
    process = difference.odd.process
    note = difference.odd.note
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
            fix=f"{_SAME_MODULES}; if a size differs, {_SAME_SHAPE}",
        )


CAUSE = Cause(
    "parameters-differ",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement"),
    law=Law.SAME_BUILD,
    survey=survey,
)
