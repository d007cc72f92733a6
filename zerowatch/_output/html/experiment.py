"""The verdict that a rehearsal or a search has kept. It has dropped what a miniature brings about by itself."""

from __future__ import annotations

import json
from dataclasses import dataclass
from pathlib import Path

from zerowatch._diagnose.findings.finding import Finding
from zerowatch._errors import UnreadableInput
from zerowatch._limits import read_document
from zerowatch._output.documents import VERDICT_FILE, SearchSummary


@dataclass
class Experiment:
    findings: list[Finding]
    examined: list[str]
    not_examined: list[str]
    replaced: list[str]
    limit: str | None
    search: SearchSummary | None

    @classmethod
    def kept_in(cls, folder: str) -> Experiment | None:
        path = Path(folder, VERDICT_FILE)
        if not path.is_file():
            return None
        try:
            kept = json.loads(read_document(path) or b"")
            rehearsal = kept.get("rehearsal") or {"replaced": [], "limit": None}
            findings = [Finding.from_json(finding) for finding in kept["findings"]]
            scope = kept["examined"], kept["not_examined"]
            return cls(findings, *scope, rehearsal["replaced"], rehearsal["limit"], kept.get("search"))
        except (ValueError, KeyError, TypeError, AttributeError) as error:
            raise UnreadableInput(f"{path} is damaged. Rehearse the job again, or delete that file") from error
