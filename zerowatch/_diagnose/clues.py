"""Decodes what the numbers in a log mean. Each clue is a sentence, and may add a tag that a known cause asks for."""

from __future__ import annotations

import re
from collections import defaultdict
from dataclasses import dataclass, field

from zerowatch._diagnose.wording import rank_list, some
from zerowatch._logs.incidents import Incident
from zerowatch._logs.log import Log

_SUMMARY = re.compile(
    r"'id':(?:(\d+)|'name=([\w.]+?)id=\d+').{0,200}?'ds_numel':(\d{1,15}).{0,200}?'ds_shape':\(([\d,]*)\)"
    r"(?:.{0,200}?'active_sub_modules':(?:\{([\d,]+)\}|set\(\)))?(?:,'ds_tensor.shape':torch.Size\(\[(\d{1,15})\])?"
)


@dataclass
class Clues:
    sentences: list[str] = field(default_factory=list)
    tags: list[str] = field(default_factory=list)
    parameters: list[str] = field(default_factory=list)
    step: int | None = None


def _parameter(clues: Clues, message: str) -> None:
    found = _SUMMARY.search(message)
    if not found:
        clues.parameters = list(dict.fromkeys(re.findall(r"sizemismatchfor([\w.]{1,200}):", message)))[:8]
        return
    number, name, whole, shape, holders, share = found.groups()
    clues.parameters = [name] if name else []
    sizes = [size for size in shape.split(",") if size]
    sentence = f"Parameter {name or number} has shape {' x '.join(sizes) or '()'}"
    if share and int(share) and int(whole) > 1000:  # a small weight is padded too much to tell
        sentence += f", split over {round(int(whole) / int(share))} ranks"
    if number == "0" and len(sizes) == 2:
        sentence += "; the first parameter of a language model is its token embedding"
    clues.sentences.append(f"{sentence}." + (f" DeepSpeed counts module {holders} as using it." if holders else ""))


def _progress(clues: Clues, log: Log, incident: Incident) -> None:
    marks = [mark for mark in log.progress.get(incident.source, []) if mark.line <= incident.line]
    longest = max((mark.total for mark in marks), default=0)
    step = next((mark.step for mark in reversed(marks) if mark.step is not None and mark.total == longest), None)
    epoch = next((mark.epoch for mark in reversed(marks) if mark.epoch is not None), None)
    clues.step = step
    if epoch is not None:
        is_boundary = epoch > 0.5 and abs(epoch - round(epoch)) <= 0.011
        clues.tags += ["epoch-boundary"] * is_boundary + ["mid-epoch"] * (epoch < 0.5)
        clues.sentences.append(f"The last epoch logged before it is {epoch:g}{', the end of an epoch' * is_boundary}.")


def _collectives(clues: Clues, log: Log) -> None:
    alike = defaultdict(list)
    for rank, work in sorted(log.timed_out.items()):
        alike[work].append(rank)
    for (sequence, operation, size, _), ranks in sorted(alike.items(), key=lambda item: item[0][0])[:6]:
        of = "" if size is None else f" of {size:,} element{'s' * (size != 1)}"
        clues.sentences.append(f"{rank_list(ranks).capitalize()} waited in collective {sequence}, an {operation}{of}.")
    sequences = [work[0] for work in alike]
    if len(set(sequences)) < len(sequences):
        clues.tags.append("different-collectives")
        clues.sentences.append("Ranks issued different collectives under one number, so they had diverged.")
    elif len(set(sequences)) > 1:
        behind = [rank for work, ranks in alike.items() if work[0] == min(sequences) for rank in ranks]
        clues.sentences.append(f"Furthest behind, if these are of one process group: {rank_list(behind)}.")
    elif any(sequence < 20 and size == 1 for sequence, _, size, _ in alike):
        clues.tags.append("early-barrier")
        clues.sentences.append("So early, and of one element, that is a barrier before training began.")
    for enqueued in log.enqueued.values():
        low, high = min(enqueued.values()), max(enqueued.values())
        if low < high:
            behind = [rank for rank, last in enqueued.items() if last == low]
            clues.sentences.append(
                f"{rank_list(behind).capitalize()} had enqueued only {low} collectives, against {high}: look "
                "there first."
            )
    world = max((whole // size for _, kind, size, whole in alike if size and whole and "ALLGATHER" in kind), default=0)
    if 1 < world < 1 << 20 and (silent := sorted(set(range(world)) - log.timed_out.keys())):
        clues.sentences.append(f"The sizes imply {world} ranks. This log shows no timeout from {rank_list(silent)}.")


def find_clues(log: Log, incident: Incident) -> Clues:
    clues, message = Clues(), incident.sighting.message
    _parameter(clues, message)
    _progress(clues, log, incident)
    if incident.symptom and incident.symptom.code == "collective-timeout":
        _collectives(clues, log)
        earlier = [
            other
            for other in log.incidents
            if other.source == incident.source and incident.line - 5 <= other.line <= incident.line
        ]
        if any(other.symptom and other.symptom.code == "trace-cache-invalidated" for other in earlier):
            clues.tags.append("trace-invalidated")
            clues.sentences.append("Just before, ZeRO-3 reported that the order of modules had changed.")
    if batch := re.search(r"(\d+) ?!= ?(\d+) ?\* ?(\d+) ?\* ?(\d+)", incident.text):
        clues.tags += ["world-of-one"] * (batch[4] == "1")
        clues.sentences.append(
            f"The total batch is {batch[1]}, against micro-batch {batch[2]}, accumulation {batch[3]} and world "
            f"size {batch[4]}."
        )
    clues.tags += [f"installed-{name}" for name in log.versions]
    if log.versions:
        clues.sentences.append(
            f"Versions in the log: {some([' '.join(pair) for pair in sorted(log.versions.items())], 8)}."
        )
    return clues
