"""This release of a library gives wrong results with no error.

The job's versions, settings and trace meet the condition of a bug that is known upstream. The bugs were read from
upstream history and source, so the finding is `likely`. [My job does not learn](../learning.md#bugs-in-a-release)
lists them.

**Fix.** Upgrade to the release that the finding names, or change the setting.
"""

from __future__ import annotations

import math
from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import some
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.silent_bugs import Setup, bugs_met
from zerowatch._read.process import Process

_KINDS = (notes.Trainer, notes.OptimizerLoaded, notes.Partitioned, notes.WeightsLoaded, notes.StaleGradient)


def _setup(process: Process, engine: notes.Engine) -> Setup:
    pinned = {kind: process.pinned(kind) for kind in _KINDS}
    setup = Setup.of(engine, {kind: found[-1] for kind, found in pinned.items() if found})
    state = [entry for table in process.names.model_tables if table.id == engine.model for entry in table.state]
    sizes = (math.prod(entry.shape or []) for entry in state if entry.deepspeed_id is not None)
    setup.has_uneven_weight = any(size % engine.world for size in sizes)
    setup.has_float_buffers = any(entry.kind == "buffer" and "float" in entry.dtype for entry in state)
    return setup


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    engine = next((note for note in reversed(process.pinned(notes.Engine)) if note.trains and note.stage == 3), None)
    if engine is None:
        return
    setup = _setup(process, engine)
    for bug in bugs_met(setup, case.versions):
        # A mere note would distract from a failure that it has nothing to do with.
        if bug.severity == "info" and case.ranks_that("raised", "signalled", "exited", "vanished"):
            continue
        installed = [f"{release.library} {case.versions[release.library]}" for release in bug.releases.fixed_in]
        weights = bug.applies(setup)
        yield Finding(
            bug.what,
            severity=bug.severity,
            confidence="likely",
            ranks=sorted(case.run.ranks),
            parameters=weights if isinstance(weights, list) else [],
            model=process.names.model(engine.model),
            sites=[Site.of("where the engine was built", process.names.site(engine.site))],
            evidence=[
                f"This is known of {some(installed) or 'accelerate'}, and this job meets the condition: {bug.condition}"
                + (f" ({some(weights, 2)})." if isinstance(weights, list) else ".")
            ],
            fix=bug.fix(case.versions),
        )


CAUSE = Cause("silent-upstream-bug", __doc__, survey=survey, evidence="own", is_fixed_in_code=False)
