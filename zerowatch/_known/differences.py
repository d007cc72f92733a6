"""Where a job first parts from a reference run. The rehearsal stops there, and the diagnosis tells of it."""

from __future__ import annotations

import math
import statistics
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from zerowatch._format.fingerprints import Condition, Fingerprint, Fingerprints, Moment, Quantity

Reference = Literal["ranks", "unsharded", "saved", "resumed", "split"]
REFERENCES: dict[Reference, str] = {
    "ranks": "its ranks with each other",
    "unsharded": "the job with itself without ZeRO-3",
    "saved": "the trained model with the saved one",
    "resumed": "the job with itself, stopped and resumed",
    "split": "the gradients with those of the same batch on one rank",
}
_QUANTITIES: dict[Reference, tuple[Quantity, ...]] = {
    "unsharded": ("loaded", "first", "drift", "weights", "batch", "loss", "rate", "gradient", "update"),
    "resumed": ("weights", "batch", "loss", "rate", "gradient", "update"),
    "saved": ("output",),
    "split": ("gradient",),
}
# Sound jobs in float32 stay a hundred times below these.
_TOLERANCE: dict[Quantity, float] = {"drift": 0.02, "update": 0.05, "gradient": 0.005, "batch": 1e-12}
_USUAL_TOLERANCE = 1e-3
_ROUNDING = 3e-7  # of a weight, which a movement cannot be measured more finely than
_NEGLIGIBLE = 1e-3  # of the median gradient. Adam turns the rounding noise of a smaller one into whole steps
_TIMES_THE_NOISE = 10
_FEWEST_FOR_A_SPREAD = 16
_LEAST_SCALING = 1.1


class Gap(NamedTuple):
    """How far one tensor is from its reference. All three are root mean squares."""

    name: str
    size: float
    reference_size: float
    distance: float
    is_beyond_tolerance: bool

    @property
    def share(self) -> float:
        if not 0 < self.distance < math.inf:
            return float(self.distance > 0)
        return self.distance / (max(self.size, self.reference_size) or self.distance)


@dataclass
class Comparison:
    reference: Reference
    moment: Moment | None = None  # of the first difference
    gaps: list[Gap] = field(default_factory=list)  # beyond tolerance and noise
    noise: float | None = None  # between two runs of the job, as a share. None if there was no second
    why_not: str | None = None  # it could not be made, or not to the end


def _gap(name: str, ours: Fingerprint, theirs: Fingerprint, allowed: float) -> Gap:
    if not (math.isfinite(ours.squares) and math.isfinite(theirs.squares)):
        is_one_sided = math.isfinite(ours.squares) != math.isfinite(theirs.squares)
        return Gap(name, ours.size, theirs.size, math.inf if is_one_sided else 0.0, is_one_sided)
    distance = ours.distance(theirs)
    return Gap(name, ours.size, theirs.size, distance, distance > allowed)


def _spread_gap(name: str, ours: Fingerprint, theirs: Fingerprint) -> Gap:
    """Another stage may draw other first weights, so only their spread must agree."""
    low, high = sorted([ours.size, theirs.size])
    is_beyond = ours.elements >= _FEWEST_FOR_A_SPREAD and high > low * math.exp(0.2 + 6 / math.sqrt(ours.elements))
    return Gap(name, ours.size, theirs.size, high - low, is_beyond)


def _median_size(values: Mapping[str, Fingerprint]) -> float:
    return statistics.median([value.size for value in values.values() if 0 < value.size < math.inf] or [0.0])


def _without_a_gradient(base: Fingerprints, moment: Moment) -> set[str]:
    """Such as a key's bias, which softmax cancels. A gradient of exactly 0 is no noise."""
    steps = [values for at, values in base.items() if at[1:] == ("gradient", moment.model) and at.step <= moment.step]
    floors = [_NEGLIGIBLE * _median_size(values) for values in steps]
    return {
        name for values, floor in zip(steps, floors, strict=True) for name in values if 0 < values[name].size < floor
    }


def gaps_at(base: Fingerprints, other: Fingerprints, moment: Moment) -> Iterator[Gap]:
    ours = base[moment]
    theirs = other.get(moment, {})
    weights = base.get(moment._replace(quantity="weights"), {}) if moment.quantity in ("drift", "update") else {}
    left_out = _without_a_gradient(base, moment) if moment.quantity in ("weights", "drift", "update") else set()
    floor = _median_size(ours) / 10 if moment.quantity in ("weights", "gradient", "update") else 0.0
    for name, value in ours.items():
        if name not in theirs or name in left_out or len(value.buckets) != len(theirs[name].buckets):
            continue
        if value.elements != theirs[name].elements:
            continue
        if moment.quantity == "first":
            yield _spread_gap(name, value, theirs[name])
            continue
        allowed = _TOLERANCE.get(moment.quantity, _USUAL_TOLERANCE) * max(value.size, theirs[name].size, floor)
        yield _gap(name, value, theirs[name], allowed + (_ROUNDING * weights[name].size if name in weights else 0))


def shared_moments(base: Fingerprints, other: Fingerprints, reference: Reference) -> list[Moment]:
    moments = [moment for moment in base if moment in other and moment.quantity in _QUANTITIES[reference]]
    first = next((moment.step for moment in moments if moment.quantity == "weights"), None)
    return [moment for moment in moments if moment.quantity != "weights" or moment.step == first]


def _factor(ours: Mapping[str, Fingerprint], theirs: Mapping[str, Fingerprint]) -> float | None:
    """By which all of ours are larger, if that is all that they differ in."""
    pairs = [
        (value, theirs[name])
        for name, value in ours.items()
        if name in theirs and len(value.buckets) == len(theirs[name].buckets)
    ]
    norm = math.sqrt(sum(value.squares for value, _ in pairs))
    other_norm = math.sqrt(sum(value.squares for _, value in pairs))
    if not (0 < norm < math.inf and 0 < other_norm < math.inf):
        return None
    factor = norm / other_norm
    rest = math.sqrt(sum(value.distance(other, factor) ** 2 * value.elements for value, other in pairs))
    return factor if rest < _TOLERANCE["gradient"] * norm else None


def _is_scaled(factor: float | None) -> bool:
    return factor is not None and not 1 / _LEAST_SCALING < factor < _LEAST_SCALING


def _why_it_could_not_fail(base: Fingerprints, moments: list[Moment]) -> str | None:
    if not any(moment.quantity in ("update", "output") for moment in moments):
        return "the two have no step in common"
    gradients = (value for moment, values in base.items() if moment.quantity == "gradient" for value in values.values())
    return None if any(value.squares for value in gradients) else "every gradient was 0"


def first_difference(base: Fingerprints, other: Fingerprints, again: Fingerprints, reference: Reference) -> Comparison:
    moments = shared_moments(base, other, reference)
    for moment in moments:
        gaps = [gap for gap in gaps_at(base, other, moment) if gap.is_beyond_tolerance]
        if not gaps:
            continue
        noise = {gap.name: gap for gap in gaps_at(base, again, moment)}
        gaps = [
            gap for gap in gaps if gap.name not in noise or gap.distance > _TIMES_THE_NOISE * noise[gap.name].distance
        ]
        if not gaps:
            return Comparison(reference, why_not=f"from step {moment.step}, two runs of the job differ as much")
        if moment.quantity == "batch" and reference != "resumed":
            return Comparison(reference, why_not=f"from step {moment.step}, the two drew other batches")
        if (
            reference == "unsharded"
            and moment.quantity == "gradient"
            and _is_scaled(_factor(base[moment], other[moment]))
        ):
            # The comparison with one rank tells whether the job's own are right.
            return Comparison(reference, why_not="stage 0 scales all gradients otherwise, as it does in some releases")
        shares = [noise[gap.name].share for gap in gaps if gap.name in noise]
        return Comparison(reference, moment, gaps, max(shares, default=None))
    return Comparison(reference, why_not=_why_it_could_not_fail(base, moments))


def _among_ranks(base: Fingerprints) -> Comparison:
    """A buffer's name ends in @ and its rank."""
    for moment, values in base.items():
        if moment.quantity != "buffers":
            continue
        names = [name.removesuffix("@0") for name in values if name.endswith("@0")]
        pairs = [(name, values[f"{name}@1"], values[f"{name}@0"]) for name in names if f"{name}@1" in values]
        gaps = [_gap(name, second, first, _USUAL_TOLERANCE * first.size) for name, second, first in pairs]
        if gaps := [gap for gap in gaps if gap.is_beyond_tolerance]:
            return Comparison("ranks", moment, gaps)
    has_buffers = any(values for moment, values in base.items() if moment.quantity == "buffers")
    return Comparison("ranks", why_not=None if has_buffers else "the models have no floating-point buffers")


def _scaling(base: Fingerprints, split: Fingerprints) -> Comparison:
    """A mean of means, or a loss over the batch, rightly depends on the split. Neither is a mere factor."""
    moment = next(iter(shared_moments(base, split, "split")), None)
    if moment is None:
        return Comparison("split", why_not="the two have no step in common")
    factor = _factor(base[moment], split[moment])
    if factor is None:
        return Comparison("split", why_not="the gradients are 0, or depend on the split as a mean of means does")
    if not _is_scaled(factor):
        return Comparison("split")
    return Comparison("split", moment, [Gap("", factor, 1, abs(factor - 1), True)])


def comparisons(runs: Mapping[Condition, Fingerprints]) -> Iterator[Comparison]:
    """Those whose runs are there."""
    if base := runs.get("base"):
        yield _among_ranks(base)
        for reference in ("unsharded", "saved", "resumed"):
            if reference in runs:
                yield first_difference(base, runs[reference], runs.get("again", {}), reference)
        if "split" in runs:
            yield _scaling(base, runs["split"])


def difference_in(runs: Mapping[Condition, Fingerprints]) -> Comparison | None:
    return next((comparison for comparison in comparisons(runs) if comparison.moment), None)


def all_gaps(runs: Mapping[Condition, Fingerprints], reference: Reference) -> Iterator[tuple[Moment, Gap]]:
    base = runs.get("base", {})
    other = {} if reference in ("ranks", "split") else runs.get(reference, {})
    for moment in shared_moments(base, other, reference) if other else ():
        for gap in gaps_at(base, other, moment):
            yield moment, gap
