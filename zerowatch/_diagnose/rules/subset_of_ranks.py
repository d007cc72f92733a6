"""Only some ranks evaluated, generated, gathered or saved.

With DDP each rank has the whole model, so `if rank == 0:` around an evaluation or a save is fine. Under ZeRO-3 each
has only a slice of every weight. Any forward pass, `generate`, `GatheredParameters` or `save_checkpoint` needs all
ranks, and so does any collective of your own.

**Fix.** Make the call on every rank, and keep only the printing or the writing of the file under the rank test.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.case import Case
from zerowatch._diagnose.divergence import contrast, fork_finding
from zerowatch._diagnose.finding import Finding
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.wording import rank_list


def survey(case: Case) -> Iterator[Finding]:
    fork = case.fork
    if fork is None or fork.kind != "subset" or (action := fork.odd.action) is None:
        return
    evidence = [contrast(fork)]
    tests = sorted(action.blocks("rank-test") - (fork.rest.action.blocks("rank-test") if fork.rest.action else set()))
    if tests:
        evidence.append(f"The call is under a test of the rank, on line {tests[-1][1]}.")
        fix = "make this call on every rank, and keep only the printing or the writing of files under the rank test"
    elif action.grad is False and not action.moment.phase("generate"):
        fix = (
            "run the same number of passes on every rank: evaluate on all of them, and pad the data so that each "
            "has as many batches"
        )
    else:
        fix = "make this call on every rank or on none; if it hangs on a condition, all_reduce that condition first"
    summary = f"only {rank_list(fork.odd.ranks)} made a call that needs every rank"
    yield fork_finding(case, fork, summary, evidence, fix=fix)


RULE = Rule("subset-of-ranks", __doc__, ("collective-timeout", "rank-disagreement"), survey=survey, precedence=2)
