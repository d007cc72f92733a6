"""Ranks made the same collective call with tensors of different sizes.

`all_gather`, `all_reduce` and `accelerator.gather` need the same size and dtype on every rank. Batches that are
padded to their own longest sequence differ. NCCL then hangs or returns garbage, and gloo aborts.

**Fix.** Pad first, with `accelerator.pad_across_processes(tensor, dim=...)`; or reduce to a fixed size before the
call; or use `gather_object`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.divergence import fork_finding
from zerowatch._diagnose.finding import Finding, Site
from zerowatch._diagnose.rules import Rule


def survey(case: Case) -> Iterator[Finding]:
    fork = case.fork
    if fork is None or fork.kind != "shape":
        return
    ours, theirs = fork.odd.action, fork.rest.action
    assert ours and theirs and ours.call and theirs.call
    operation = ours.call["operation"]
    if ours.call["dtype"] != theirs.call["dtype"]:
        what, fix = "dtypes", "cast the tensor to one dtype on every rank before this call"
    else:
        what = "sizes"
        fix = (
            "give the tensor one shape on every rank first: accelerator.pad_across_processes(tensor, dim=...) does that"
        )
    evidence = [f"At step {fork.step} the ranks reached the same {operation} with different {what}."]
    if operation == "all_gather":
        evidence.append(
            "The sizes below are those of the result that each rank expected: its own tensor's, times the ranks."
        )
    yield fork_finding(
        case,
        fork,
        f"ranks passed different {what} to one {operation}",
        evidence,
        ranks=fork.minority,
        sites=[Site.of("the call", ours.site)],
        fix=fix,
    )


RULE = Rule(
    "collective-shape-mismatch",
    __doc__,
    ("collective-timeout", "rank-disagreement", "gather-for-metrics"),
    survey=survey,
    precedence=2,
)
