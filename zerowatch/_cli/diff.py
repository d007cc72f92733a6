"""`zerowatch diff`"""

from __future__ import annotations

from argparse import Namespace
from typing import Any

from zerowatch._api.questions import differences, module_trace
from zerowatch._cli.common import chosen_run
from zerowatch._console import printable
from zerowatch._diagnose.causes import module_divergence
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, rank_list
from zerowatch._errors import UnreadableInput
from zerowatch._output.documents import Diff, TraceDifference, as_text
from zerowatch._read.process import Process
from zerowatch._read.run import Run, find_runs
from zerowatch._read.selection import select_run

_MOST_LINES = 12
_MOST_PLACES = 20


def _rank(run: Run, rank: int) -> Process:
    if rank not in run.ranks:
        raise UnreadableInput(f"there is no recording of rank {rank}, only of {rank_list(run.ranks)}")
    return run.ranks[rank]


def _lines(sign: str, entries: tuple[str, ...]) -> list[str]:
    lines = [f"{sign} {entry}" for entry in entries[:_MOST_LINES]]
    if len(entries) > _MOST_LINES:
        lines.append(f"{sign} ... and {len(entries) - _MOST_LINES} more")
    return lines


def _hunks(found: list[tuple[Any, ...]]) -> list[str]:
    lines = []
    for position, after, here, there in found[:_MOST_PLACES]:
        place = f"after {after}" if after else "at the start"
        lines += [f"@@ {place} (call {position})", *_lines("-", here), *_lines("+", there)]
    if len(found) > _MOST_PLACES:
        lines.append(f"... and {len(found) - _MOST_PLACES} more places")
    return lines


def _chosen_place(run: Run, fault: Finding | None, arguments: Namespace) -> tuple[int, int]:
    """A rank and a step."""
    rank = run.first.rank
    step = max(0, run.first.stream.tail.step - 1)
    if fault and fault.step is not None:
        rank = fault.ranks[0]
        step = fault.step
    return rank if arguments.rank is None else arguments.rank, step if arguments.step is None else arguments.step


def _counterpart(run: Run, fault: Finding | None, rank: int, step: int) -> tuple[int, int]:
    """A rank that behaved otherwise, or else the step before."""
    if fault:
        peers = [peer for peer in sorted(run.ranks) if peer != rank]
        innocent = [peer for peer in peers if peer not in fault.ranks]
        if innocent:
            return innocent[0], step
        if peers and fault.cause == module_divergence.CAUSE.code:
            return peers[0], step
    return rank, step - 1 if step else 1


def main(arguments: Namespace) -> int:
    if len(arguments.paths) > 2:
        raise UnreadableInput("diff takes one recording, or two")
    other_paths = arguments.paths[1:]
    arguments.paths = arguments.paths[:1]
    run = chosen_run(arguments)
    other_run = select_run(find_runs(other_paths), None)[0] if other_paths else run
    fault = next(
        (finding for finding in diagnose_run(run).findings if finding.step is not None and finding.ranks), None
    )
    rank, step = _chosen_place(run, fault, arguments)
    other_rank = rank if arguments.other_rank is None else arguments.other_rank
    other_step = step if arguments.other_step is None else arguments.other_step
    if not other_paths and arguments.other_rank is None and arguments.other_step is None:
        other_rank, other_step = _counterpart(run, fault, rank, step)
    ours = module_trace(_rank(run, rank), step)
    theirs = module_trace(_rank(other_run, other_rank), other_step)
    if not (ours or theirs):
        raise UnreadableInput(
            f"no module was called in step {step} of rank {rank} or in step {other_step} of rank {other_rank}, so "
            "there are no traces to compare. --step chooses another; zerowatch explain also compares collectives"
        )
    found = list(differences(ours, theirs))
    if arguments.json:
        listed = [
            TraceDifference(position=position, after=after or None, only_here=list(here), only_there=list(there))
            for position, after, here, there in found
        ]
        print(as_text(Diff(rank=rank, step=step, other_rank=other_rank, other_step=other_step, differences=listed)))
        return int(bool(found))
    lines = [
        f"--- rank {rank}, step {step}",
        f"+++ rank {other_rank}, step {other_step}{''.join(f' of {path}' for path in other_paths)}",
    ]
    lines += _hunks(found)
    if not found:
        lines.append(f"the same {counted(len(ours), 'module call')}")
    print("\n".join(map(printable, lines)))
    return int(bool(found))
