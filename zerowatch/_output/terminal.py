"""A diagnosis as text, in the manner of a compiler's errors."""

from __future__ import annotations

import os
import textwrap
from typing import TextIO

from zerowatch._console import printable
from zerowatch._diagnose.findings.finding import Candidate, Detail, Diagnosis, Finding, Frame, Site
from zerowatch._diagnose.findings.wording import counted, rank_list, some

_WIDTH = 110
_EXPLAINED_ERROR = 160  # characters of one whose cause is proved
_PHASES = {"step": "the optimizer's step", "gather": "GatheredParameters"}
_COLOURS = {"error": "1;31", "warning": "1;33", "note": "1;36", "info": "1;34"}


def aligned(rows: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)).rstrip() for row in rows]


def wrap(text: str, start: str = "  ", hang: str = "  ") -> list[str]:
    return textwrap.wrap(
        printable(text),
        _WIDTH,
        initial_indent=start,
        subsequent_indent=hang,
        break_long_words=False,
        break_on_hyphens=False,
    )


def label(finding: Finding) -> str:
    return f"{finding.level}[{finding.code}]" if finding.code else finding.level


def step_text(step: int, logged: int | None) -> str:
    if logged is None:
        return f"step {step}"
    return f"step {step} (logged as step {logged})" if logged > step else f"after Trainer's step {logged}"


def whereabouts(finding: Finding) -> str:
    parts = [rank_list(finding.ranks)] if finding.ranks else []
    if parts and (places := finding.devices or finding.hosts):
        parts[0] += f" on {some(places)}"
    if finding.step is not None:
        parts.append(step_text(finding.step, finding.logged_step))
    if finding.phase:
        parts.append(f"in {' > '.join(_PHASES.get(name, name) for name in finding.phase.split(' > '))}")
    if finding.model:
        parts.append(finding.model)
    return ", ".join(parts)


def short_path(file: str, directory: str | None) -> str:
    return file.removeprefix(f"{directory}{os.sep}").rpartition("-packages/")[2]


def place(frame: Frame, directory: str | None) -> str:
    file = short_path(frame.file, directory)
    return f"{file}:{frame.line} in {frame.function}" if frame.function else f"{file}:{frame.line}"


def site_heading(site: Site, directory: str | None, is_verbose: bool = False) -> str | None:
    """Of the library calls beneath a line, only a trainer's says more than the line does."""
    if not site.frames:
        return site.what if site.through else None
    what = site.what if is_verbose or "Trainer." in (site.through or "") or site.framework else site.label
    return f"{place(site.frames[0], directory)}: {what}"


def site_lines(site: Site, directory: str | None, is_verbose: bool = False) -> list[str]:
    """The user's innermost line with what happened there, then its nearest callers."""
    heading = site_heading(site, directory, is_verbose)
    lines = wrap(heading, "  --> ", "      ") if heading else []
    for depth, frame in enumerate(site.frames[: None if is_verbose else 3]):
        if depth:
            lines.append(f"      from {printable(place(frame, directory))}")
        if frame.text:
            lines.append(f"      {frame.line:>4} | {printable(frame.text)}")
    return lines


def candidate_line(candidate: Candidate, is_first: bool) -> str:
    """The first one's fix is the finding's own."""
    return f"{candidate['confidence']}: {candidate['summary']}" + ("" if is_first else f" (then: {candidate['fix']})")


def headline(finding: Finding) -> str:
    is_hedged = finding.cause and not finding.candidates and finding.confidence != "established"
    return finding.summary + (f" ({finding.confidence})" if is_hedged else "")


def _error_text(finding: Finding, is_verbose: bool) -> str:
    error = finding.error or ""
    is_explained = finding.cause and finding.sites and finding.confidence == "established"
    if is_verbose or not is_explained or finding.cause == "rank-raised" or len(error) <= _EXPLAINED_ERROR:
        return error
    return f"{error[:_EXPLAINED_ERROR].rpartition(' ')[0]} ..."


def render_finding(finding: Finding, directory: str | None, colour: bool = False, is_verbose: bool = False) -> str:
    tag = label(finding)
    if colour:
        tag = f"\x1b[{_COLOURS[finding.level]}m{tag}\x1b[0m"
    head = [f"zerowatch: {tag}: {printable(headline(finding))}", *wrap(whereabouts(finding))]
    for site in finding.sites[: None if is_verbose else 3]:
        head += [line for line in site_lines(site, directory, is_verbose) if " | " not in line[:13] or line not in head]
    head += wrap(_error_text(finding, is_verbose), "  raised: ", "      ")
    facts = [line for fact in finding.evidence if is_verbose or not isinstance(fact, Detail) for line in wrap(fact)]
    candidates = []
    for candidate in finding.candidates:
        candidates += wrap(candidate_line(candidate, is_first=candidate is finding.candidates[0]), "  ", "      ")
    advice = wrap(finding.fix, "  fix: ", "       ") if is_verbose or not isinstance(finding.fix, Detail) else []
    for remedy in finding.wont_help:
        advice += wrap(remedy, "  won't help: ", "       ")
    return "\n\n".join("\n".join(lines) for lines in (head, facts, candidates, advice) if lines)


def verdict(diagnosis: Diagnosis) -> str:
    """The line for a run with nothing to explain."""
    run = diagnosis.run
    if run is None:
        return "no failure found: this log has no exception, nor any other error that zerowatch knows"
    state = {"running": "is running", "unknown": "ended in a way that was not recorded"}.get(
        diagnosis.outcome, diagnosis.outcome
    )
    step = "" if run.steps is None else f", step {run.steps}"
    ending = ""
    if diagnosis.is_clear and not diagnosis.findings:
        ending = "; no fault found" if diagnosis.examined else "; too little is recorded to judge it"
    return f"run {run.name} {state} ({counted(run.world, 'rank')}{step}){ending}"


def scope_lines(diagnosis: Diagnosis, is_verbose: bool = True) -> list[str]:
    """What could not be examined limits the verdict. In a recording, the rest is the same list every time."""
    lines = []
    if diagnosis.examined and (is_verbose or diagnosis.run is None):
        lines.append(f"examined: {', '.join(diagnosis.examined)}")
    if diagnosis.not_examined:
        lines.append(f"not examined: {'; '.join(diagnosis.not_examined)}")
    return lines


def main_findings(diagnosis: Diagnosis) -> list[Finding]:
    """Beside a run's fault, a remark on something else only distracts."""
    if diagnosis.run is None or not diagnosis.has_at_least("warning"):
        return diagnosis.findings
    return [each for each in diagnosis.findings if each.severity != "info" or each.cause == "job-cancelled"]


def render(diagnosis: Diagnosis, colour: bool = False, all_clear: str | None = None, is_verbose: bool = False) -> str:
    shown = diagnosis.findings if is_verbose else main_findings(diagnosis)
    blocks = [render_finding(finding, diagnosis.directory, colour, is_verbose) for finding in shown]
    if diagnosis.is_clear or not blocks:
        scope = [line for text in scope_lines(diagnosis, is_verbose) for line in wrap(text, "  ", "      ")]
        blocks.append("\n".join([f"zerowatch: {printable(all_clear or verdict(diagnosis))}", *scope]))
    if notes := [note for note in diagnosis.notes if is_verbose or not isinstance(note, Detail)]:
        blocks.append("\n".join(line for note in notes for line in wrap(note, "zerowatch: ", "  ")))
    return "\n\n".join(blocks)


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
