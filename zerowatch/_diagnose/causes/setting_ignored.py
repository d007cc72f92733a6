"""A setting of the trainer's or the script's is not what the engine does.

transformers compares its arguments only with the keys that the DeepSpeed configuration has. Where a key is missing,
DeepSpeed's default wins in silence. zerowatch reads what the engine really does at its first update, and compares:

| Asked for | Ignored when the configuration |
|---|---|
| `max_grad_norm`, or `accelerator.clip_grad_norm_` | has no `gradient_clipping`, or another |
| `gradient_accumulation_steps` | has another number |
| `optim` | has an `optimizer` |
| `learning_rate`, `weight_decay`, Adam's betas and epsilon | has an `optimizer` without that key |
| `lr_scheduler_type`, the warm-up | has a `scheduler` of another kind, or without `warmup_num_steps` |
| `bf16`, `fp16` | has another precision |

Trainer's default `max_grad_norm` is only `info`, and only if it would have clipped a step.

**Fix.** Set the key to `"auto"`, or remove the section.
"""

from __future__ import annotations

from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.model.case import Case
from zerowatch._format import notes
from zerowatch._known.warnings import setting_ignored as known
from zerowatch._read.process import Process

_KINDS = (notes.Trainer, notes.ClipCall, notes.Accelerator)


def _request(process: Process, done: notes.Updates) -> tuple[known.Request, notes.Engine]:
    engine = next(note for note in process.pinned(notes.Engine) if note.engine == done.engine)
    # accelerate takes the step inside backward, so the script's first call to clip comes after it.
    latest: dict[type[notes.Note], notes.Note] = {
        kind: note for kind in _KINDS for note in process.pinned(kind) if note.number < done.number
    }
    return known.Request.of(done, engine, latest), engine


def survey(case: Case) -> Iterator[Finding]:
    process = case.run.first
    for done in {note.engine: note for note in process.pinned(notes.Updates)}.values():
        request, engine = _request(process, done)
        norms = process.curves(done.engine)["grad_norm"]
        for each in known.ignored(request):
            evidence = [each.why]
            if each.is_default:
                above = int((norms > request.trainer["max_grad_norm"]).sum())
                if not above or case.own_failures or case.stalled:
                    continue
                evidence.append(f"That is Trainer's default. It would have clipped {above} of {len(norms)} steps.")
            call = request.clip_call if each.fix.changes[0].name == "gradient_clipping" else None
            yield Finding(
                each.what,
                severity="info" if each.is_default else "warning",
                ranks=sorted(case.run.ranks),
                model=process.names.model(engine.model),
                sites=[
                    Site.of("the call", process.names.site(call.site))
                    if call
                    else Site.of("where the engine was built", process.names.site(engine.site))
                ],
                evidence=evidence,
                fix=each.fix,
                start=Start(0, ""),
            )


CAUSE = Cause("setting-ignored", __doc__, law=Law.AS_ASKED, survey=survey)
