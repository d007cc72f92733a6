"""`load_checkpoint` found nothing, and the job went on from the start.

Without a `latest` file, DeepSpeed logs a line and returns `None`. Many scripts rely on that for their first run, so a
folder that holds no checkpoint is only `info`. It is a warning when one is there, a level above or below.

**Fix.** Give the folder that holds `latest`, or name the tag. Check the path that `load_checkpoint` returns.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import nothing_resumed as known


def survey(case: Case) -> Iterator[Finding]:
    shared = case.first_shared(notes.Checkpoint, lambda note: note.is_nothing_loaded)
    if shared is None:
        return
    note = shared.note
    later = (each for each in shared.process.pinned(notes.Checkpoint) if each.number > note.number)
    if any(each.action == "load" and each.step == note.step and not each.is_nothing_loaded for each in later):
        return  # the script tried another place
    lack = "has no `latest` file" if note.tag is None else f"has no checkpoint {note.tag}"
    evidence = [f"The folder {lack}, so DeepSpeed only logged a line."]
    if note.holds_shards:
        evidence.append("It holds the shards themselves: it is one level too deep.")
    elif note.other_tags:
        evidence.append(f"It does hold {some(note.other_tags)}.")
    is_partial = len(shared.ranks) < len(case.ranks_with(notes.Checkpoint, lambda each: each.action == "load"))
    if is_partial:
        evidence.append("The other ranks did find one, so the folder is not the same on every host.")
    yield Finding(
        known.WHAT,
        severity="warning" if known.is_checkpoint_near(note) or is_partial else "info",
        ranks=shared.ranks,
        step=note.step,
        sites=[Site.of("the load", shared.process.names.site(note.site))],
        evidence=evidence,
        fix=known.fix(note),
    )


CAUSE = Cause("nothing-resumed", __doc__, law=Law.WHOLE_CHECKPOINT, survey=survey)
