"""`zerowatch bisect -- COMMAND`"""

from __future__ import annotations

import contextlib
import os
import sys
import time
from argparse import Namespace
from dataclasses import asdict
from typing import cast

from zerowatch._cli import rehearse
from zerowatch._cli.common import runs_in
from zerowatch._cli.loading import read_ranks
from zerowatch._compare.faults import Fault, faults_of
from zerowatch._console import printable, say
from zerowatch._diagnose.diagnose import diagnose_case
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.model.case import Case
from zerowatch._errors import CannotRehearse, UnreadableInput
from zerowatch._experiment.answer import Answer, answer_of, outcome
from zerowatch._experiment.candidates import WITHOUT_ZERO3, Choices, describe
from zerowatch._experiment.edits import Editor
from zerowatch._experiment.history import keep, keep_document
from zerowatch._experiment.running import Rehearsal, launchable, prepared
from zerowatch._experiment.search import Search
from zerowatch._experiment.trials import Attempt, OutOfTime, Trials
from zerowatch._experiment.verdict import Verdict
from zerowatch._format.rehearsal import Report
from zerowatch._output.documents import CureJson, SearchSummary, as_text
from zerowatch._output.terminal import render_finding, wants_colour, wrap
from zerowatch._read.selection import select_run

_TRIES = 2
_TRIES_FOR_A_REAL_FAULT = 5


def _real_fault(arguments: Namespace) -> Fault | None:
    if not (arguments.recording or arguments.run):
        return None
    run, _ = select_run(runs_in(arguments.recording), arguments.run)
    read_ranks(run)
    case = Case(run)
    for fault in faults_of(case, diagnose_case(case).findings):
        return fault
    raise UnreadableInput(f"run {run.name} has no error or warning to search for. --run chooses another run.")


def _has_it(verdict: Verdict, real: Fault | None) -> bool:
    if real is None:
        return bool(verdict.faults) and not verdict.limit  # or no trial could run to its end
    return any(fault == real and fault.line == real.line for fault in verdict.faults)


def _reproduce(trials: Trials) -> tuple[Rehearsal, Verdict]:
    """The run that had the fault, or else the last one."""
    real = trials.real
    for number in range(1, 1 + (_TRIES_FOR_A_REAL_FAULT if real else _TRIES)):
        rehearsal, verdict = trials.rehearse((), has_references=real is None and number == 1)
        if _has_it(verdict, real):
            trials.first = rehearsal, verdict
            trials.odds.runs = number
            trials.odds.failures = 1
            return rehearsal, verdict
        if number == 1 or verdict.faults:
            kept = rehearsal, verdict
        if verdict.limit or verdict.faults or time.time() > trials.plan.deadline - 1:
            break
    if real and not kept[1].limit:
        met = next((f"met {fault.name}" for fault in kept[1].faults), f"did not fail in {counted(number, 'run')}")
        kept[1].limit = f"the recording has {real.name}, but the rehearsal {met}. So nothing was searched for"
    return kept


def _cure_lines(answer: Answer) -> list[str]:
    lines = []
    for cure in answer.cures:
        text = cure.edit + (f" ({cure.remark})" if cure.remark else "")
        start = "  verified:   " if cure.change.verified else "  unverified: "
        lines += wrap(f"{text}. {cure.cost}" if cure.cost else text, start, " " * len(start))
        lines += [" " * len(start) + printable(line) for line in cure.diff.splitlines()]
    return lines


def _summary(answer: Answer, trials: Trials, stop: str | None) -> list[str]:
    size = "at full size" if trials.plan.is_full_size else "in miniature"
    odds = trials.odds
    same = " It is the failure of the recording." if trials.real else ""
    lines = wrap(
        f"reproduced {size}, in {odds.failures} of {counted(odds.runs, 'run')}: {trials.fault.name}.{same}",
        "zerowatch: ",
    )
    lines += ["", *_cure_lines(answer)]
    rows = [("no help", "; ".join(map(describe, answer.no_help)))]
    rows += [("unclear", f"{describe(change)} gave {why}") for change, why in answer.inconclusive.items()]
    rows += [("evidence", text) for text in answer.evidence] + [("not tried", text) for text in answer.not_tried]
    for label, text in rows:
        lines += wrap(text, f"  {label + ':':12}", " " * 14)
    if any(cure.change.verified for cure in answer.cures):
        closing = (
            f"any one of the verified changes is enough: with it, the whole rehearsal ran {size}, and found "
            f"nothing new."
        )
    elif stop:
        closing = "no change is verified yet."
    else:
        closing = (
            "no single change that was tried cures this. It may take several releases at once, or a change of "
            "code or data."
        )
    if stop:
        closing += f" The search was cut short, because {stop}."
    return [*lines, "", *wrap(closing, "zerowatch: ")]


def _show(answer: Answer, trials: Trials, stop: str | None, arguments: Namespace) -> None:
    diagnosis = trials.baseline.diagnosis
    finding = trials.baseline.faults[trials.fault]
    finding.changes = answer.changes(finding.advised_changes())
    diagnosis.findings = [finding, *(each for each in diagnosis.findings if each is not finding)]
    search = SearchSummary(
        failure=trials.fault.name,
        runs=trials.odds.runs,
        failures=trials.odds.failures,
        trials=trials.count,
        cures=[cast(CureJson, asdict(cure)) for cure in answer.cures],
        no_help=list(map(describe, answer.no_help)),
        evidence=answer.evidence,
        not_tried=answer.not_tried,
        cut_short=stop,
    )
    document = diagnosis.as_json() | {"search": search}
    keep_document(document)
    if arguments.json:
        print(as_text(document))
        return
    blocks = [
        render_finding(finding, os.getcwd(), wants_colour(sys.stdout), arguments.verbose),
        "\n".join(_summary(answer, trials, stop)),
    ]
    blocks += ["\n".join(wrap(note, "zerowatch: ")) for note in diagnosis.notes]
    print("\n" + "\n\n".join(blocks))


def _search(search: Search, minutes: float) -> str | None:
    """Returns why it was cut short."""
    try:
        search.trials.repeat_unchanged()
        search.run()
    except OutOfTime:
        return f"it reached --minutes {minutes:g}"
    except KeyboardInterrupt:
        return "it was interrupted"
    except OSError as error:
        return f"of an error on this machine: {error}"
    return None


def main(arguments: Namespace) -> int:
    command, options = rehearse.read_arguments(arguments)
    words = launchable(command)
    real = _real_fault(arguments)
    rehearse.clean_up_on_signals()
    began = time.monotonic()
    told: set[str] = set()

    def tell(text: str) -> None:
        say(f"{time.monotonic() - began:3.0f} s  {text}")

    def show_report(report: Report) -> None:
        if (text := rehearse.progress(report)) and text not in told:
            told.add(text)
            tell(text)

    def show_trial(attempt: Attempt, detail: str) -> None:
        what = "ZeRO stage 2" if attempt.changes == WITHOUT_ZERO3 else some([*map(describe, attempt.changes)])
        tell(f"{', '.join(filter(None, [what or 'unchanged', detail]))}: {outcome(attempt)}")

    if not options.is_confined:
        say("without the sandbox, whatever the script writes or sends is real, and is repeated in every trial")
    with prepared(options) as plan, contextlib.closing(Trials(words, plan, show_report, show_trial, real)) as trials:
        try:
            rehearsal, verdict = _reproduce(trials)
        except OutOfTime:
            raise CannotRehearse(f"it reached --minutes {arguments.minutes:g} before the job had failed") from None
        verdict.diagnosis.notes.append(keep(command, rehearsal, verdict))
        if trials.first is None:
            keep_document(rehearse.verdict_document(verdict, rehearsal))
            rehearse.show_verdict(verdict, rehearsal, arguments)
            return 1 if verdict.faults and real is None else 2 * bool(verdict.limit)
        tell(f"reproduced: {trials.fault.name}")
        choices = Choices(rehearsal)
        advised = [] if os.environ.get("_ZEROWATCH_NO_ADVICE") else verdict.faults[trials.fault].advised_changes()
        search = Search(trials, choices, advised)
        stop = _search(search, arguments.minutes)
        editor = Editor(command, rehearse.configuration_files(command, rehearsal), choices)
        _show(answer_of(search, editor), trials, stop, arguments)
    return 1
