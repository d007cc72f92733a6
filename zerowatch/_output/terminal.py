"""A diagnosis as text, in the manner of a compiler's errors."""

from __future__ import annotations

import os
import textwrap
from typing import TextIO

from zerowatch._console import printable
from zerowatch._diagnose.findings.finding import Candidate, Diagnosis, Finding, Frame, Site
from zerowatch._diagnose.findings.wording import counted, rank_list, some

_WIDTH = 110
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


def whereabouts(finding: Finding) -> str:
    parts = [rank_list(finding.ranks)] if finding.ranks else []
    if parts and (places := finding.devices or finding.hosts):
        parts[0] += f" on {some(places)}"
    if finding.step is not None:
        parts.append(f"step {finding.step}")
    if finding.phase:
        parts.append(f"in {finding.phase}")
    if finding.model:
        parts.append(finding.model)
    return ", ".join(parts)


def _place(frame: Frame, directory: str | None) -> str:
    file = frame.file.removeprefix(f"{directory}{os.sep}").rpartition("-packages/")[2]
    return f"{file}:{frame.line} in {frame.function}" if frame.function else f"{file}:{frame.line}"


def site_lines(site: Site, directory: str | None) -> list[str]:
    """The user's innermost line with what happened there, then its nearest callers."""
    places = [_place(frame, directory) for frame in site.frames[:3]]
    if not places:
        return [site.what] if site.through else []
    lines = [f"{places[0]}: {site.what}"]
    if callers := places[1:]:
        lines.append(", ".join(f"from {caller}" for caller in callers))
    return lines


def candidate_line(candidate: Candidate, is_first: bool) -> str:
    """The first one's fix is the finding's own."""
    return f"{candidate['confidence']}: {candidate['summary']}" + ("" if is_first else f" (then: {candidate['fix']})")


def render_finding(finding: Finding, directory: str | None, colour: bool = False) -> str:
    tag = label(finding)
    if colour:
        tag = f"\x1b[{_COLOURS[finding.level]}m{tag}\x1b[0m"
    hedge = (
        f" ({finding.confidence})"
        if finding.cause and not finding.candidates and finding.confidence != "established"
        else ""
    )
    lines = [f"zerowatch: {tag}: {printable(finding.summary)}{hedge}", *wrap(whereabouts(finding))]
    for site in finding.sites[:3]:
        for place, text in enumerate(site_lines(site, directory)):
            lines += wrap(text, "      " if place else "  --> ", "      ")
    if finding.error:
        lines += wrap(finding.error, "  raised: ", "      ")
    if finding.evidence:
        lines.append("")
    for fact in finding.evidence:
        lines += wrap(fact)
    if finding.candidates:
        lines.append("")
    for candidate in finding.candidates:
        lines += wrap(candidate_line(candidate, is_first=candidate is finding.candidates[0]), "  ", "      ")
    if finding.fix:
        lines += ["", *wrap(finding.fix, "  fix: ", "       ")]
    for remedy in finding.wont_help:
        lines += wrap(remedy, "  won't help: ", "       ")
    return "\n".join(lines)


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


def scope_lines(diagnosis: Diagnosis) -> list[str]:
    lines = []
    if diagnosis.examined:
        lines.append(f"examined: {', '.join(diagnosis.examined)}")
    if diagnosis.not_examined:
        lines.append(f"not examined: {'; '.join(diagnosis.not_examined)}")
    return lines


def render(diagnosis: Diagnosis, colour: bool = False, all_clear: str | None = None) -> str:
    blocks = [render_finding(finding, diagnosis.directory, colour) for finding in diagnosis.findings]
    if diagnosis.is_clear or not blocks:
        scope = [line for text in scope_lines(diagnosis) for line in wrap(text, "  ", "      ")]
        blocks.append("\n".join([f"zerowatch: {printable(all_clear or verdict(diagnosis))}", *scope]))
    if diagnosis.notes:
        blocks.append("\n".join(line for note in diagnosis.notes for line in wrap(note, "zerowatch: ", "  ")))
    return "\n\n".join(blocks)


def wants_colour(stream: TextIO) -> bool:
    return stream.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"
