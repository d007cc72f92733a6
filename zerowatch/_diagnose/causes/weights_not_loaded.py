"""A load left weights as they were initialised.

`from_pretrained` only logs the weights that it did not find, and `load_state_dict(strict=False)` says nothing. A new
head is not counted. It is reported when a tenth of what lies beneath the head is missing, or an untied `lm_head`;
or when most of a state
dict's keys fit nowhere.

Under `zero.Init`, transformers 5.0 does this to experts that are fused on load, and 5.4 to 5.5 to Qwen3.5's
multimodal class.

**Fix.** Load with the class that saved the weights. Strip a wrapper's prefix, such as `module.`, from the keys. Check
what `load_state_dict` returns.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import weights_not_loaded as known


def survey(case: Case) -> Iterator[Finding]:
    for shared in case.shared(notes.WeightsLoaded, known.is_fault)[:3]:
        note = shared.note
        evidence = [f"Nothing was loaded for {counted(note.count, 'tensor')}, such as {some(note.missing[:2])}."]
        if note.mismatched:
            evidence.append(f"The file has {note.mismatched} of them in another shape.")
        if note.unexpected:
            evidence.append(f"What was loaded has {counted(note.unexpected, 'key')} that the model lacks.")
        is_resumed = any(load.number > note.number for load in shared.process.pinned(notes.OptimizerLoaded))
        if is_resumed:
            evidence.append("A DeepSpeed checkpoint was loaded later, which replaces the trainable ones.")
        yield Finding(
            known.what(note),
            severity="info" if is_resumed else "warning",
            ranks=shared.ranks,
            step=note.step,
            model=note.class_,
            parameters=note.missing,
            modules=list(dict.fromkeys(name.rpartition(".")[0] for name in note.missing)),
            sites=[Site.of("the load", shared.process.names.site(note.site))],
            evidence=evidence,
            fix=known.fix(note, case.versions),
        )


CAUSE = Cause("weights-not-loaded", __doc__, law=Law.WHOLE_CHECKPOINT, survey=survey, evidence="own")
