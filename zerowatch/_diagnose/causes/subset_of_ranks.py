"""Only some ranks evaluated, generated, gathered or saved.

With DDP each rank has the whole model, so `if rank == 0:` around an evaluation or a save is fine. Under ZeRO-3 each
has only a slice of every weight. Any forward pass, `generate`, `GatheredParameters` or `save_checkpoint` needs all
ranks. A collective of your own needs every member of its process group, and all must name that same group.

**Fix.** Make the call on every rank, and keep only the printing or the writing of the file under the rank test.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.causes._divergence import contrast, describe_group, divergence_finding
from zerowatch._diagnose.findings.finding import Finding, Frame, Site
from zerowatch._diagnose.findings.wording import rank_list
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.ranks.divergence_kinds import Divergence, RankGroup

CALL_EVERYWHERE = "make the call on every rank"
NARROW_THE_RANK_TEST = (
    "make this call on every rank, and keep only the printing or the writing of files under the rank test"
)
_SAME_NUMBER_OF_PASSES = (
    "run the same number of passes on every rank: evaluate on all of them, and pad the data so that each has "
    "as many batches"
)
_SAME_GROUP = "pass the same group= on all of its members, and use several groups in the same order on every rank"
ALL_OR_NONE = "make this call on every rank or on none; if it hangs on a condition, all_reduce that condition first"


def _group_of(side: RankGroup) -> str:
    return describe_group(side.process, side.action.lane if side.action else None)


def _in_other_groups(case: Case, divergence: Divergence) -> Finding:
    """Neither side is more to blame than the other."""
    a, b = sorted((divergence.odd, divergence.rest), key=lambda side: side.ranks)
    evidence = (
        f"At step {divergence.step} {rank_list(a.ranks)} {a.describe(b)} in {_group_of(a)}, and "
        f"{rank_list(b.ranks)} in {_group_of(b)}."
    )
    summary = "ranks made the same call in different process groups"
    return divergence_finding(case, divergence, summary, [evidence], fix=_SAME_GROUP, ranks=sorted(a.ranks + b.ranks))


def survey(case: Case) -> Iterator[Finding]:
    divergence = case.divergence
    if divergence is None or (action := divergence.odd.action) is None or case.external_read:
        return
    if divergence.kind == "group":
        yield _in_other_groups(case, divergence)
    if divergence.kind != "subset":
        return
    evidence = [contrast(divergence)]
    tests = action.blocks("rank-test")
    if divergence.rest.action:
        tests -= divergence.rest.action.blocks("rank-test")
    if action.builds_a_module:
        evidence.append("zero.Init sends each weight to every rank as it is built.")
        fix = "build or load the model on all ranks at once: not under a rank test, nor in main_process_first()"
    elif tests:
        fix = NARROW_THE_RANK_TEST
    elif action.grad is False and not action.moment.phase("generate"):
        fix = _SAME_NUMBER_OF_PASSES
    else:
        fix = ALL_OR_NONE
    summary = f"only {rank_list(divergence.odd.ranks)} made a call that needs every rank"
    if action.lane in case.alignment.subgroups:
        summary += f" of {_group_of(divergence.odd)}"
    finding = divergence_finding(case, divergence, summary, evidence, fix=fix)
    if tests:
        file, line = max(tests)
        finding.sites.insert(min(2, len(finding.sites)), Site("the test of the rank", [Frame(file, line, "")]))
    yield finding


CAUSE = Cause(
    "subset-of-ranks",
    __doc__,
    symptoms=("collective-timeout", "rank-disagreement"),
    law=Law.SAME_COLLECTIVES,
    survey=survey,
)
