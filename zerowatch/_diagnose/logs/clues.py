"""Decodes what the numbers in a log mean. Each clue is a sentence, and may add a tag that a known cause asks for."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

from zerowatch._diagnose.findings.wording import counted, rank_list, some
from zerowatch._logs.incidents import Incident
from zerowatch._logs.log import Log
from zerowatch._logs.reports import Reports, Work

# These read squeezed text.
_DS_SUMMARY = re.compile(
    r"'id':(?:(?P<id>\d+)|'name=(?P<name>[\w.]+?)id=\d+').{0,200}?'ds_numel':(?P<whole>\d{1,15}).{0,200}?"
    r"'ds_shape':\((?P<shape>[\d,]*)\)(?:.{0,200}?'active_sub_modules':(?:\{(?P<users>[\d,]+)\}|set\(\)))?"
    r"(?:,'ds_tensor.shape':torch.Size\(\[(?P<share>\d{1,15})\])?"
)
_MISMATCHED = re.compile(r"sizemismatchfor([\w.]{1,200}):")
_BATCH = re.compile(r"(\d+) ?!= ?(\d+) ?\* ?(\d+) ?\* ?(\d+)")
_EPOCH_ROUNDING = 0.011  # Trainer logs two decimals


@dataclass
class Clues:
    sentences: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)

    def add(self, sentence: str, tag: str | None = None) -> None:
        self.sentences.append(sentence)
        if tag:
            self.tags.append(tag)


def _ranks_sharing(whole: int, share: int) -> int | None:
    """A share is the whole divided by the ranks and rounded up, so a small weight fits several numbers of ranks."""
    if not share or not whole:
        return None
    fewest = -(-whole // share)
    return fewest if -(-whole // (fewest + 1)) < share == -(-whole // fewest) else None


def _parameter(clues: Clues, message: str) -> None:
    summary = _DS_SUMMARY.search(message)
    if not summary:
        clues.parameters = list(dict.fromkeys(_MISMATCHED.findall(message)))[:8]
        return
    clues.parameters = [summary["name"]] if summary["name"] else []
    sizes = [size for size in summary["shape"].split(",") if size]
    sentence = f"Parameter {summary['name'] or summary['id']} has shape {' x '.join(sizes) or '()'}"
    if world := _ranks_sharing(int(summary["whole"]), int(summary["share"] or 0)):
        sentence += f", split over {counted(world, 'rank')}"
    if summary["id"] == "0" and len(sizes) == 2:
        sentence += "; in a language model, parameter 0 is usually the token embedding"
    clues.add(f"{sentence}.")
    if summary["users"]:
        clues.add(f"DeepSpeed counts module {summary['users']} as using it.")


def _epoch(clues: Clues, epoch: float) -> None:
    if epoch > 0.5 and abs(epoch - round(epoch)) <= _EPOCH_ROUNDING:
        clues.add(f"The last epoch logged before it is {epoch:g}, the end of an epoch.", "epoch-boundary")
    else:
        clues.add(f"The last epoch logged before it is {epoch:g}.", "mid-epoch" if epoch < 0.5 else None)


def _timeouts(clues: Clues, timed_out: dict[int, Work]) -> None:
    waiting: dict[Work, list[int]] = defaultdict(list)
    for rank, work in sorted(timed_out.items(), key=lambda item: (item[1].sequence, item[0])):
        waiting[work].append(rank)
    for work, ranks in list(waiting.items())[:6]:
        size = "" if work.elements_in is None else f" of {counted(work.elements_in, 'element')}"
        clues.add(f"{rank_list(ranks).capitalize()} waited in collective {work.sequence} ({work.operation}{size}).")
    sequences = {work.sequence for work in waiting}
    alone = next((work for work, ranks in waiting.items() if ranks == [0] and "ALLGATHER" in work.operation), None)
    if alone and len(waiting) == 2 and all(work is alone or work.elements_in == 1 for work in waiting):
        clues.add(
            "Rank 0 gathered alone, as it does to save or evaluate, while the others had a barrier.", "rank-0-alone"
        )
    elif len(sequences) < len(waiting):
        clues.add("Ranks issued different collectives under one number, so they had diverged.", "different-collectives")
    elif len(sequences) > 1:
        behind = next(iter(waiting.values()))
        clues.add(f"Furthest behind, if these collectives are of one process group: {rank_list(behind)}.")
    elif any(work.sequence < 20 and work.elements_in == 1 for work in waiting):
        clues.add("So early, and of one element, that collective is a barrier before training.", "early-barrier")


def _silent_ranks(clues: Clues, timed_out: dict[int, Work]) -> None:
    gathers = (work for work in timed_out.values() if "ALLGATHER" in work.operation)
    world = max(((work.elements_out or 0) // work.elements_in for work in gathers if work.elements_in), default=0)
    if 1 < world < 1 << 20 and (silent := set(range(world)) - timed_out.keys()):
        clues.add(f"The collective's sizes imply {world} ranks. This log shows no timeout from {rank_list(silent)}.")


def _lagging_ranks(clues: Clues, reports: Reports) -> None:
    for enqueued in list(reports.enqueued.values())[:6]:
        fewest = min(enqueued.values())
        most = max(enqueued.values())
        if fewest < most:
            behind = rank_list(rank for rank, last in enqueued.items() if last == fewest)
            clues.add(f"{behind.capitalize()} had enqueued {fewest} collectives, against {most}: look there first.")


def collective_clues(log: Log, incident: Incident) -> Clues:
    """From what NCCL printed, which no recording holds."""
    clues = Clues()
    reports = log.reports
    if incident.code != "collective-timeout":
        return clues
    if "ncclUniqueId" in incident.error_text.message:
        clues.add("That is a group's first collective, where all wait for its rank 0: it is late, or has died.")
    _timeouts(clues, reports.timed_out)
    _lagging_ranks(clues, reports)
    _silent_ranks(clues, reports.timed_out)
    return clues


def find_clues(log: Log, incident: Incident) -> Clues:
    clues = Clues()
    reports = log.reports
    _parameter(clues, incident.error_text.message)
    if incident.moment.epoch is not None:
        _epoch(clues, incident.moment.epoch)
    about_collectives = collective_clues(log, incident)
    clues.sentences += about_collectives.sentences
    clues.tags += about_collectives.tags
    if incident.code == "collective-timeout" and incident.follows_trace_message:
        clues.add("Just before, ZeRO-3 reported that the order of modules had changed.", "trace-invalidated")
    if incident.code == "sigkill" and reports.has_only_local_ranks:
        clues.add("That rank is numbered within its host: the log does not give its global rank.")
    if incident.code == "batch-config-mismatch" and (batch := _BATCH.search(incident.text)):
        total, micro, accumulation, world = batch.groups()
        clues.add(
            f"The total batch is {total}, against micro-batch {micro}, accumulation {accumulation} and world size "
            f"{world}.",
            "world-of-one" if world == "1" else None,
        )
    if reports.uses_liger:
        clues.tags.append("liger")
    if reports.versions:
        clues.tags += [f"installed-{library}" for library in reports.versions]
        clues.add(f"Versions in the log: {some([' '.join(pair) for pair in sorted(reports.versions.items())], 8)}.")
    return clues
