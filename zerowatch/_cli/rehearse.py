"""`zerowatch rehearse -- COMMAND`"""

from __future__ import annotations

import os
import signal
import sys
import time
from argparse import Namespace
from typing import Any

from zerowatch._check import check
from zerowatch._console import printable, say
from zerowatch._diagnose.findings.finding import Finding, by_severity
from zerowatch._diagnose.findings.wording import counted
from zerowatch._errors import BadOption, UnreadableInput
from zerowatch._experiment import next_step
from zerowatch._experiment.history import keep, keep_document, since_the_last
from zerowatch._experiment.running import Options, Rehearsal, rehearsed
from zerowatch._experiment.verdict import Verdict, judge, stage_name
from zerowatch._format.rehearsal import Report
from zerowatch._output.documents import RehearsalSummary, as_text
from zerowatch._output.terminal import render_finding, wants_colour, wrap

_REFERENCE_RUNS = {
    "base": "running it in float32, to compare",
    "unsharded": "running it without ZeRO-3",
    "saved": "running the saved model",
    "resumed": "resuming it",
    "split": "running it on one rank",
    "again": "running it once more, to tell a difference from noise",
}


def progress(report: Report) -> str | None:
    facts = report.facts
    if report.kind == "launch":
        assumed = " (a guess, which --ranks corrects)" if facts["is_assumed"] else ""
        return f"two ranks stand for {facts['ranks']}{assumed}; importing the libraries"
    if report.kind == "model":
        return f"{report.text} becomes a {facts['class_']} of {facts['parameters'] / 1e6:.1f}M parameters"
    if report.kind == "schedule":
        return f"{counted(facts['real']['steps'], 'step')} become {facts['small']['steps']}"
    if report.kind == "reference":
        return _REFERENCE_RUNS[report.text]
    if report.kind == "fetch":
        return f"fetching {report.text} from the Hub"
    return f"ran {stage_name(report.text)}" if report.kind == "stage" else None


def configuration_files(command: list[str], rehearsal: Rehearsal) -> list[str]:
    words = (word.rpartition("=")[2] for word in command)
    files = [word for word in words if word.endswith((".yaml", ".yml", ".json")) and os.path.isfile(word)]
    files += [
        report.text
        for report in rehearsal.of_kind("config")
        if os.path.isfile(report.text) and report.text not in files
    ]
    return files


def _checked(command: list[str], rehearsal: Rehearsal) -> list[Finding]:
    """What `check` finds in the command's files, for the real size."""
    launches = rehearsal.of_kind("launch")
    files = configuration_files(command, rehearsal)
    has_adapter = any(report.facts["has_adapter"] for report in rehearsal.of_kind("schedule"))
    for given in (rehearsal.model_config(), None) if launches and files else ():
        try:
            return check(files, launches[0].facts["ranks"], None, {}, given, has_adapter=has_adapter).findings
        except UnreadableInput:  # it may be the model that it cannot size, or a file that is no configuration
            continue
    return []


def _summary(verdict: Verdict, rehearsal: Rehearsal) -> list[str]:
    diagnosis = verdict.diagnosis
    is_clear = all(finding.severity == "info" for finding in diagnosis.findings)
    if verdict.limit:
        lines = wrap(f"could not rehearse this job: {verdict.limit}", "zerowatch: ")
    elif is_clear:
        lines = ["zerowatch: the rehearsal found no fault. That does not prove that the real job will work."]
    else:
        lines = [
            "zerowatch: the rehearsal found a fault. It got through:"
            if diagnosis.examined
            else "zerowatch: the rehearsal found a fault."
        ]
    if not diagnosis.examined:
        return lines
    lines += [f"  [x] {stage}" for stage in diagnosis.examined]
    for report in rehearsal.of_kind("batch"):
        row = "".join(f"[[{text}]]" if counts else text for counts, text in report.facts["runs"])
        lines += wrap(f"one row, with [[what counts for the loss]]: {row}", hang="      ")
    if replaced := [report.text for report in rehearsal.of_kind("replaced")]:
        lines += wrap(f"replaced: {'; '.join(replaced)}", hang="      ")
    lines.append("  not rehearsed:")
    return lines + [line for item in diagnosis.not_examined for line in wrap(item, "    - ", hang="      ")]


def verdict_document(verdict: Verdict, rehearsal: Rehearsal) -> dict[str, Any]:
    replaced = [report.text for report in rehearsal.of_kind("replaced")]
    return verdict.diagnosis.as_json() | {"rehearsal": RehearsalSummary(limit=verdict.limit, replaced=replaced)}


def show_verdict(verdict: Verdict, rehearsal: Rehearsal, arguments: Namespace) -> None:
    diagnosis = verdict.diagnosis
    if arguments.json:
        print(as_text(verdict_document(verdict, rehearsal)))
        if verdict.limit:
            say(f"could not rehearse this job: {printable(verdict.limit)}")
        return
    colour = wants_colour(sys.stdout)
    blocks = [render_finding(finding, os.getcwd(), colour, arguments.verbose) for finding in diagnosis.findings]
    blocks.append("\n".join(_summary(verdict, rehearsal)))
    blocks += ["\n".join(wrap(note, "zerowatch: ")) for note in diagnosis.notes]
    print("\n" + "\n\n".join(blocks))


def read_arguments(arguments: Namespace) -> tuple[list[str], Options]:
    command = arguments.words[1:] if arguments.words[:1] == ["--"] else arguments.words
    if not command:
        raise BadOption(
            f"no command given. Example: zerowatch {arguments.command} -- torchrun --nproc-per-node 8 train.py"
        )
    if arguments.ranks is not None and arguments.ranks < 1:
        raise BadOption("--ranks must be 1 or more")
    if not 0 < arguments.minutes < 1e6:
        raise BadOption("--minutes must be above 0")
    return command, Options(
        not arguments.no_references, arguments.full_size, not arguments.unconfined, arguments.ranks, arguments.minutes
    )


def clean_up_on_signals() -> None:
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda number, _: sys.exit(128 + number))


def main(arguments: Namespace) -> int:
    command, options = read_arguments(arguments)
    clean_up_on_signals()
    began = time.monotonic()

    def show(report: Report) -> None:
        if text := progress(report):
            say(f"{time.monotonic() - began:3.0f} s  {text}")

    with rehearsed(command, options, show) as rehearsal:
        verdict = judge(rehearsal, arguments.minutes)
        diagnosis = verdict.diagnosis
        met = {finding.cause for finding in diagnosis.findings if finding.cause}
        foreseen = [each for each in _checked(command, rehearsal) if each.cause not in met]
        if stage_name("steps") in diagnosis.examined:  # it has outlived the crashes that the files only suggest
            foreseen = [each for each in foreseen if not (each.symptom and each.confidence == "possible")]
        diagnosis.findings = by_severity([*diagnosis.findings, *foreseen])
        diagnosis.notes += since_the_last(command, verdict)
        diagnosis.notes.append(keep(command, rehearsal, verdict))
        keep_document(verdict_document(verdict, rehearsal))
        diagnosis.notes += next_step.advice(list(verdict.faults.values()))
        show_verdict(verdict, rehearsal, arguments)
    if diagnosis.has_at_least(arguments.fail_on):
        return 1
    return 2 if verdict.limit else 0
