"""What a rehearsal's reference runs leave: a few numbers for each tensor, which add over its shards."""

from __future__ import annotations

import json
import math
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from zerowatch._format.text import Code

BUCKETS = 32
# base: the job in float32. again: the same, from first weights that differ by a millionth. unsharded: at stage 0.
# split: on one rank, with twice the accumulation. resumed: from a checkpoint of base. saved: what base saved, loaded.
Condition = Literal["base", "again", "unsharded", "split", "resumed", "saved"]
# In the order in which a step has them. loaded: after from_pretrained. first, buffers: when an engine is built.
# drift: a weight's movement since the last optimizer step. update: its movement in this one. output: logits.
Quantity = Literal[
    "loaded", "first", "buffers", "drift", "weights", "batch", "loss", "rate", "gradient", "update", "output"
]


class Fingerprint(NamedTuple):
    elements: float
    squares: float
    buckets: tuple[float, ...]  # sums of the values, each with a sign that its index decides

    @classmethod
    def of_number(cls, number: float) -> Fingerprint:
        return cls(1, number * number, (number,))

    @property
    def size(self) -> float:
        """The root mean square."""
        return math.sqrt(self.squares / self.elements)

    def plus(self, other: Fingerprint) -> Fingerprint:
        buckets = tuple(ours + theirs for ours, theirs in zip(self.buckets, other.buckets, strict=True))
        return Fingerprint(self.elements + other.elements, self.squares + other.squares, buckets)

    def distance(self, other: Fingerprint, factor: float = 1.0) -> float:
        """An estimate of the root mean square of `self - factor * other`."""
        return math.dist(self.buckets, [factor * value for value in other.buckets]) / math.sqrt(self.elements)


class Moment(NamedTuple):
    step: int
    quantity: Quantity
    model: Code


Fingerprints = dict[Moment, dict[str, Fingerprint]]  # of one run, each moment's by name


def encode(condition: Condition, moment: Moment, values: dict[str, Fingerprint]) -> bytes:
    return json.dumps([condition, *moment, values], separators=(",", ":")).encode() + b"\n"


def _checked(elements: float, squares: float, buckets: list[float]) -> Fingerprint:
    if not elements >= 1 or squares < 0 or len(buckets) not in (1, BUCKETS):
        raise ValueError
    return Fingerprint(float(elements), float(squares), tuple(map(float, buckets)))


def decode(lines: Iterable[bytes]) -> dict[Condition, Fingerprints]:
    """Adds up the ranks' lines. It raises ValueError if one is damaged, since a missing shard looks like a fault."""
    runs: dict[Condition, Fingerprints] = {}
    for line in lines:
        try:
            condition, step, quantity, model, values = json.loads(line)
            if condition not in get_args(Condition) or quantity not in get_args(Quantity):
                raise ValueError
            sums = runs.setdefault(condition, {}).setdefault(Moment(int(step), quantity, str(model)), {})
            for name, numbers in values.items():
                part = _checked(*numbers)
                sums[name] = sums[name].plus(part) if name in sums else part
        except (TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise ValueError from error
    order = get_args(Quantity)
    return {
        condition: dict(sorted(run.items(), key=lambda item: (item[0].step, order.index(item[0].quantity))))
        for condition, run in runs.items()
    }


def encode_all(runs: dict[Condition, Fingerprints]) -> bytes:
    return b"".join(encode(condition, *item) for condition, run in runs.items() for item in run.items())
