"""Ranks train on the same batches.

Their gradients are equal, so the extra ranks add nothing and the real batch is smaller than configured. zerowatch
compares the hashes of the first eight steps. It says nothing where one batch is repeated on purpose, or where ranks
exchange activations, as in sequence, tensor or pipeline parallelism. The live warning needs two such ranks on one
host.

**Fix.** Use a `DistributedSampler`, pass the loader through `accelerator.prepare`, or split a stream with
`split_dataset_by_node`.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import same_batches as known
from zerowatch._read.process import Process


def survey(case: Case) -> Iterator[Finding]:
    readers: dict[tuple[int, int], list[tuple[Process, notes.Batches]]] = {}
    for process in case.run.processes:
        for note in filter(known.should_differ, process.pinned(notes.Batches)):
            readers.setdefault((note.engine, note.digest), []).append((process, note))
    alike = [group for group in readers.values() if len(group) > 1]
    if not alike:
        return
    process, note = alike[0][0]
    groups = [[p.rank for p, _ in group] for group in alike if group[0][1].engine == note.engine]
    evidence = [f"In the first {note.steps} steps, the inputs of {rank_list(groups[0])} were identical."]
    if len(groups) > 1:
        evidence.append(f"So were those within {counted(len(groups) - 1, 'other group')} of ranks.")
    distinct = len(case.run.ranks) - sum(len(group) - 1 for group in groups)
    evidence.append(f"So {len(case.run.ranks)} ranks do the work of {distinct}.")
    yield Finding(
        "ranks read the same batches",
        severity="warning",
        ranks=sorted(rank for group in groups for rank in group),
        model=process.names.engine_model(note.engine),
        sites=[Site.of("the forward pass", process.names.site(note.site))],
        evidence=evidence,
        fix=known.FIX,
    )


CAUSE = Cause("same-batches", __doc__, law=Law.LEARNS, survey=survey, evidence="own")
