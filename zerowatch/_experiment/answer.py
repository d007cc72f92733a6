"""What a search has found out, as data for both the console and JSON."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field, replace

from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._experiment.candidates import WITHOUT_ZERO3, describe
from zerowatch._experiment.edits import Editor
from zerowatch._experiment.search import Search
from zerowatch._experiment.trials import Attempt
from zerowatch._known.advice import Change

_WITHOUT_ZERO3 = {
    "same": "It fails in the same way at ZeRO stage 2, so partitioned weights are not the cause.",
    "gone": "It does not fail at ZeRO stage 2. That is no cure, but it points to partitioned weights.",
}


@dataclass
class Cure:
    change: Change
    edit: str
    diff: str
    remark: str
    cost: str


@dataclass
class Answer:
    cures: list[Cure] = field(default_factory=list)  # verified ones first, and of those the cheapest
    no_help: list[Change] = field(default_factory=list)
    inconclusive: dict[Change, str] = field(default_factory=dict)
    evidence: list[str] = field(default_factory=list)
    not_tried: list[str] = field(default_factory=list)

    def changes(self, advised: list[Change]) -> list[Change]:
        """Those that were run come first. Advice that was not run stays, unless a cure has made it exact."""
        failed = [replace(change, verified=False) for change in (*self.no_help, *self.inconclusive)]
        tried = [*(cure.change for cure in self.cures), *failed]
        cured = {cure.change.name for cure in self.cures}
        return tried + [
            each for each in advised if each.name not in cured and replace(each, verified=False) not in failed
        ]


def outcome(attempt: Attempt) -> str:
    if attempt.result == "other":
        return f"another problem: {textwrap.shorten(attempt.why, 140, placeholder=' ...')}"
    if attempt.result == "hidden":
        return f"no failure, but it skipped this: {attempt.why}"
    return "no failure" if attempt.result == "gone" else "the same failure"


def _cure(search: Search, attempt: Attempt, editor: Editor) -> Cure:
    (change,) = attempt.changes
    edit = editor.edit(change)
    remarks = [search.remarks.get(change, "")]
    if change.kind == "release":
        tried = sum(changes[0].name == change.name for changes in search.trials.attempts)
        remarks.append(f"{counted(tried, 'release')} tried")
    cost = (attempt.choices or search.choices).cost(change).text
    verified = search.trials.is_verified(attempt)
    return Cure(replace(change, verified=verified), edit.text, edit.diff, "; ".join(filter(None, remarks)), cost)


def answer_of(search: Search, editor: Editor) -> Answer:
    answer = Answer(not_tried=search.not_tried)
    cures = [_cure(search, attempt, editor) for attempt in search.cures()]
    answer.cures = sorted(cures, key=lambda cure: not cure.change.verified)
    attempts = search.trials.attempts
    for changes, attempt in attempts.items():
        if changes == WITHOUT_ZERO3:
            answer.evidence += filter(None, [_WITHOUT_ZERO3.get(attempt.result)])
        elif attempt.result == "same":
            answer.no_help += [each for each in changes if len(changes) == 1 or (each,) not in attempts]
        elif attempt.result != "gone" and len(changes) == 1:
            answer.inconclusive[changes[0]] = outcome(attempt)
    for changes in search.together:
        answer.evidence.append(f"It did not fail with all of these at once: {some([*map(describe, changes)], 8)}.")
    return answer
