"""Ranks begin with different buffers, or optimizer settings.

DDP gives every rank the first one's buffers. DeepSpeed does so only for weights. A buffer that is random, that one rank
alone loaded, or that was computed from a rank's own data, stays different: each rank then trains another model, and the
first one's is saved. Likewise, each rank steps its own shard with its own learning rate and weight decay.

Floating-point buffers are compared by a hash of about 2,048 elements each, before the first pass. Jobs with model
parallelism are left out.

**Fix.** Broadcast the buffer from rank 0, or make it from one seed. Give every rank the same settings.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import rank_list, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes


def _odd_ones(values: dict[int, object]) -> list[int]:
    """The ranks that differ from the first."""
    first = next(iter(values.values()))
    return [rank for rank, value in values.items() if value != first]


def _buffers(case: Case) -> Iterator[Finding]:
    first = case.run.first
    for note in first.pinned(notes.Buffers):
        hashes = {
            process.rank: other.hashes
            for process in case.run.processes
            for other in process.pinned(notes.Buffers)
            if other.engine == note.engine
        }
        odd = {
            name: _odd_ones({rank: of.get(name) for rank, of in hashes.items() if name in of}) for name in note.hashes
        }
        names = [name for name, ranks in odd.items() if ranks]
        if names and not note.is_model_parallel:
            yield Finding(
                f"ranks begin with different values in the buffer {some(names)}",
                severity="warning",
                confidence="likely",
                ranks=odd[names[0]],
                model=first.names.engine_model(note.engine),
                parameters=names[:8],
                sites=[Site.of("the first pass", first.names.site(note.site))],
                evidence=[
                    f"On {rank_list(odd[names[0]])} it is not what rank {first.rank} has. DeepSpeed makes only weights "
                    "equal, so each rank runs another model."
                ],
                fix=f"unless that is meant, make {names[0]} from one seed, or broadcast it from rank 0",
                start=Start(0, ""),
            )


def _settings(case: Case) -> Iterator[Finding]:
    firsts = {process.rank: found[0] for process in case.run.processes if (found := process.pinned(notes.Updates))}
    if len(firsts) < 2 or case.ranks_with(notes.Build, lambda note: note.is_model_parallel):
        return
    rank, note = next(iter(firsts.items()))
    if odd := _odd_ones({each: (done.groups, done.clipping) for each, done in firsts.items()}):
        other = firsts[odd[0]]
        names = ("clipping", *(name for group in note.groups for name in group._fields))
        ours, theirs = ((done.clipping, *(value for group in done.groups for value in group)) for done in (note, other))
        for name, here, there in zip(names, ours, theirs, strict=False):
            if here != there:
                setting = name.replace("_", " ")
                yield Finding(
                    f"ranks step their shards with a different {setting}",
                    severity="warning",
                    ranks=odd,
                    model=case.run.ranks[rank].names.engine_model(note.engine),
                    sites=[Site.of("the step", case.run.ranks[rank].names.site(note.site))],
                    evidence=[f"At the first update it is {here} on rank {rank}, and {there} on rank {odd[0]}."],
                    fix=f"give every rank the same {setting}",
                )
                return


def survey(case: Case) -> Iterator[Finding]:
    yield from itertools.islice(_buffers(case), 1)
    yield from _settings(case)


CAUSE = Cause("replicas-differ", __doc__, law=Law.SAME_BUILD, survey=survey)
