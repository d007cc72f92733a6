"""Puts the user's own lines into the findings."""

from __future__ import annotations

import os
from dataclasses import replace

from zerowatch._diagnose.findings.finding import Diagnosis, Frame
from zerowatch._diagnose.findings.wording import some
from zerowatch._read.sources import Sources


def quote_source(diagnosis: Diagnosis, sources: Sources) -> None:
    def quoted(frame: Frame) -> Frame:
        return replace(frame, text=sources.around(frame.file, frame.line).get(frame.line, "").strip() or None)

    for finding in diagnosis.findings:
        finding.sites = [replace(site, frames=list(map(quoted, site.frames))) for site in finding.sites]
    if names := [os.path.basename(file) for file in sources.changed]:
        verb = "has" if len(names) == 1 else "have"
        diagnosis.notes.append(f"{some(names)} {verb} changed since this run, so the line numbers may have moved")
