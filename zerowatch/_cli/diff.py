"""`zerowatch diff`"""

from __future__ import annotations

from argparse import Namespace

from zerowatch._analysis.questions import differences, module_trace
from zerowatch._cli.common import chosen_run
from zerowatch._console import printable
from zerowatch._diagnose.investigate import investigate
from zerowatch._diagnose.wording import counted, rank_list
from zerowatch._errors import UnreadableInput
from zerowatch._recording.process import Process
from zerowatch._recording.run import Run, find_runs

_MOST_LINES, _MOST_PLACES = 12, 20


def _rank(run: Run, rank: int) -> Process:
    if rank not in run.ranks:
        raise UnreadableInput(f"there is no recording of rank {rank}, only of {rank_list(run.ranks)}")
    return run.ranks[rank]


def _lines(sign: str, entries: tuple[str, ...]) -> list[str]:
    more = [f"{sign} ... and {len(entries) - _MOST_LINES} more"] * (len(entries) > _MOST_LINES)
    return [*(f"{sign} {entry}" for entry in entries[:_MOST_LINES]), *more]


def main(arguments: Namespace) -> int:
    if len(arguments.paths) > 2:
        raise UnreadableInput("diff takes one recording, or two")
    other_paths, arguments.paths = arguments.paths[1:], arguments.paths[:1]
    run = chosen_run(arguments)
    other_run = find_runs(other_paths)[-1] if other_paths else run
    fault = next((finding for finding in investigate(run).findings if finding.step is not None and finding.ranks), None)
    rank = next(r for r in (arguments.rank, fault.ranks[0] if fault else None, run.first.rank) if r is not None)
    step = next(
        s
        for s in (arguments.step, fault.step if fault else None, max(0, run.first.stream.tail.step - 1))
        if s is not None
    )
    other_rank, other_step = arguments.other_rank, arguments.other_step
    if not other_paths and other_rank is None and other_step is None:
        # A rank that behaved otherwise, or else the step before.
        is_split = fault and fault.cause == "module-divergence"
        peers = [peer for peer in sorted(run.ranks) if peer != rank and fault and (is_split or peer not in fault.ranks)]
        other_rank = min(peers, key=lambda peer: bool(fault and peer in fault.ranks), default=None)
        other_step = None if peers else step - 1 if step else 1
    other_rank, other_step = rank if other_rank is None else other_rank, step if other_step is None else other_step
    ours, theirs = module_trace(_rank(run, rank), step), module_trace(_rank(other_run, other_rank), other_step)
    lines = [
        f"--- rank {rank}, step {step}",
        f"+++ rank {other_rank}, step {other_step}{''.join(f' of {path}' for path in other_paths)}",
    ]
    found = list(differences(ours, theirs))
    for position, after, here, there in found[:_MOST_PLACES]:
        lines += [
            f"@@ {f'after {after}' if after else 'at the start'} (call {position})",
            *_lines("-", here),
            *_lines("+", there),
        ]
    lines += [f"... and {len(found) - _MOST_PLACES} more places"] * (len(found) > _MOST_PLACES)
    lines += [f"the same {counted(len(ours), 'module call')}"] * (not found)
    print("\n".join(map(printable, lines)))
    return int(bool(found))
