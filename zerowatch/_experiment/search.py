"""The order in which a search tries changes: the finding's own, the job's choices, ZeRO-3's switches, releases."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from packaging.version import Version

from zerowatch._diagnose.findings.wording import some
from zerowatch._experiment import index
from zerowatch._experiment.candidates import WITHOUT_ZERO3, Choices, can_cure, describe
from zerowatch._experiment.trials import Attempt, Changes, Trials
from zerowatch._known.advice import Change
from zerowatch._known.releases import TRAINING_STACK

_NEVER_CHANGED = ("torch", "zerowatch", "python")
_OLDER_SERIES = 3
_LIBRARIES_TO_GO_BACK = 2


def _release(name: str, version: Version) -> Change:
    return Change("release", name, f"=={version}")


@dataclass
class Search:
    trials: Trials
    choices: Choices
    advised: list[Change]
    remarks: dict[Change, str] = field(default_factory=dict)
    together: list[Changes] = field(default_factory=list)  # which end the failure, while neither half of them does
    not_tried: list[str] = field(default_factory=list)
    _unfit: dict[Change, str] = field(default_factory=dict)

    def cures(self) -> list[Attempt]:
        """Single changes with which the failure was gone, verified or not yet. The cheapest first."""
        attempts = (each for each in self.trials.attempts.values() if len(each.changes) == 1 and each.result == "gone")
        offered = [each for each in attempts if self._is_offered(each.changes[0]) or self.trials.is_verified(each)]
        return sorted(
            offered, key=lambda each: (self.choices.cost(each.changes[0]).rank, each.changes[0].kind != "release")
        )

    def _is_offered(self, change: Change) -> bool:
        """Not if it was only a step on the way to a nearer release or a lower threshold."""
        ends = [each for each in self.remarks if (each.kind, each.name) == (change.kind, change.name)]
        return not ends or change in ends

    def _try(self, change: Change) -> bool:
        """The first cure is verified at once, so that an interrupted search has an answer."""
        attempt = self.trials.test(change)
        if not any(map(self.trials.is_verified, self.cures())):
            self.trials.verify(attempt)
        return attempt.result == "gone"

    def _halve(self, changes: Sequence[Change]) -> bool:
        if len(changes) < 2:
            return any(map(self._try, changes))
        result = self.trials.test(*changes).result
        if result == "same":
            return False
        middle = len(changes) // 2
        halves = [self._halve(changes[:middle]), self._halve(changes[middle:])]
        if result == "gone" and not any(halves):
            self.together.append(tuple(changes))
        return result == "gone" or any(halves)

    def _nearest(self, bad: list[Change], good: Change) -> Change:
        """`bad` lead from the job as it is towards `good`, and are not known to be bad yet."""
        while bad:
            middle = len(bad) // 2
            if self.trials.test(bad[middle]).result == "gone":
                good, bad = bad[middle], bad[:middle]
            else:
                bad = bad[middle + 1 :]
        return good

    def _settings(self) -> None:
        own = self.choices.own()
        if sizes := [describe(change) for change in own if not self.choices.carries_over(change)]:
            self.not_tried.append(f"{some(sizes, 8)}, because such sizes mean something else in a miniature")
        own = list(filter(self.choices.carries_over, own))
        advised = [each for each in self.advised if each.kind != "release" and can_cure(each)]
        for change in filter(self.choices.applies, advised):
            self._try(change)
        self._halve([change for change in own if (change,) not in self.trials.attempts])
        for change in self.choices.switches():
            self._try(change)
        leaves = self.choices.leaves()
        if leaves and self.trials.test(*leaves).result != "same":
            for leaf in leaves:
                if self._try(leaf):
                    break
        thresholds = self.choices.thresholds()
        if thresholds and self.trials.test(thresholds[-1]).result == "gone":
            self._offer(self._nearest(thresholds[:-1], thresholds[-1]), thresholds[-1], "")

    def _libraries(self) -> list[str]:
        """Distributions: those that the finding names, those of the traceback, and the rest of the training stack."""
        run = self.trials.baseline.diagnosis.run
        used = [name for name in TRAINING_STACK if run and run.versions.get(name)]
        names = [change.name for change in self.advised if change.kind == "release"]
        for package in self.trials.fault.packages:
            names.append(package if package in TRAINING_STACK else index.distribution_of(package) or "")
        return [
            name
            for name in dict.fromkeys([*names, *used])
            if name and name not in _NEVER_CHANGED and index.installed(name)
        ]

    def _fits(self, change: Change) -> bool:
        try:
            index.fetch(f"{change.name}{change.value}", self.trials.plan.deadline)
        except index.Unavailable as error:
            self.trials.check_time()
            self._unfit[change] = str(error)
            return False
        return True

    def _fitting(self, newer: list[Change]) -> list[Change]:
        """Up to the newest that fits the rest of the stack. Requirements only rise, so halving finds it."""
        low, high = 0, len(newer)
        count = high
        while low < high:
            if self._fits(newer[count - 1]):
                low = count
            else:
                high = count - 1
            count = (low + high + 1) // 2
        if newer[low:]:
            self.not_tried.append(f"{describe(newer[low])} and later, because it {self._unfit[newer[low]]}")
        return newer[:low]

    def _offer(self, nearest: Change, farthest: Change, remark: str) -> bool:
        """The reference runs may find another fault in the nearest."""
        for change, text in ((nearest, remark), (farthest, "")):
            self.remarks[change] = text
            if self.trials.verify(self.trials.test(change)):
                return True
        return False

    def _newer(self, newer: list[Change]) -> bool:
        named = [Change("release", each.name, str(each.value).replace(">=", "==")) for each in self.advised]
        for change in (each for each in newer if each in named):
            if self._fits(change) and self.trials.test(change).result == "gone":
                before = newer[: newer.index(change)]
                is_first = not before or self.trials.test(before[-1]).result != "gone"
                nearest = change if is_first else self._nearest(before[:-1], before[-1])
                if self._offer(nearest, change, "the first good release"):
                    return True
        unknown = self._fitting(newer)
        place = len(unknown) - 1
        while unknown:
            result = self.trials.test(unknown[place]).result
            if result == "gone":
                return self._offer(
                    self._nearest(unknown[:place], unknown[place]), unknown[place], "the first good release"
                )
            # One that fails otherwise may be too new for the stack, with a good one before it.
            unknown = unknown[place + 1 :] if result == "same" else unknown[:place]
            place = len(unknown) // 2
        return False

    def _older(self, name: str, older: list[Version]) -> bool:
        """The one before, and then the last of each earlier series."""
        last_of_series = {version.release[:2]: version for version in older}
        passed = len(older)
        for version in dict.fromkeys([*older[-1:], *list(last_of_series.values())[: -_OLDER_SERIES - 1 : -1]]):
            change = _release(name, version)
            result = self.trials.test(change).result
            if result == "gone":
                between = [_release(name, each) for each in reversed(older[older.index(version) + 1 : passed])]
                return self._offer(self._nearest(between, change), change, "the last good release")
            if result != "same":
                break
            passed = older.index(version)
        return False

    def _releases(self) -> None:
        names = self._libraries()
        older: dict[str, list[Version]] = {}
        for place, name in enumerate(names):
            try:
                versions = index.releases(name, self.trials.plan.deadline)
            except index.Unavailable as error:
                self.trials.check_time()
                self.not_tried.append(f"other releases of {name}, because {error}")
                continue
            own = index.installed(name)
            assert own is not None
            older[name] = [version for version in versions if version < Version(own.public)]
            if self._newer([_release(name, version) for version in versions if version > own]):
                if rest := names[place + 1 :]:
                    self.not_tried.append(f"other releases of {some(rest, 8)}, because one of {name} works")
                return
        if not any(self._older(name, older[name]) for name in list(older)[:_LIBRARIES_TO_GO_BACK]):
            if rest := list(older)[_LIBRARIES_TO_GO_BACK:]:
                self.not_tried.append(f"older releases of {some(rest, 8)}")
            self.not_tried.append("other releases of torch, and of several libraries at once")

    def run(self) -> None:
        if self.trials.odds.is_intermittent:
            self.trials.settle_odds()
        self._settings()
        self._releases()
        while unsure := [attempt for attempt in self.cures() if not self.trials.is_verified(attempt)]:
            self.trials.verify(unsure[0])
        if not self.cures() and self.trials.baseline.has_zero3 and not self.trials.needs_references:
            self.trials.test(*WITHOUT_ZERO3)
