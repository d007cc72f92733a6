"""A partitioned weight was used without its module's hooks.

A weight is whole only while its own module is being called. Reading `model.embed.weight` from outside, calling
`module.forward(x)` instead of `module(x)`, or handing the weight to a fused loss gets the empty placeholder. So does
any pass after the hooks were removed and not put back, which happens when an exception leaves TRL's
`unwrap_model_for_generation`.

Many such uses raise nothing: an initialiser or a moving average then writes to the placeholder, and the weight stays as
it was. zerowatch catches each use that your code makes before the first pass, and with `ZEROWATCH=deep` throughout. A
read of the shape or size alone is only `info`, since it is often just printed.

**Fix.** Call the module, or wrap the use in `deepspeed.zero.GatheredParameters(weight)` on every rank. Add
`modifier_rank=0` to write to it. For a use in another module's forward, call
`deepspeed.zero.register_external_parameter(module, weight)` before the first step.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.describe.libraries import describe_line, settings_behind, try_another_release
from zerowatch._diagnose.findings.finding import Finding, Site, Start
from zerowatch._diagnose.findings.wording import at, counted, some
from zerowatch._diagnose.laws.hooked_model import Unhooked
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.whole_weights import EmptyWeight, LoadedIntoPlaceholders, SizeRead
from zerowatch._diagnose.model.case import Case, Shared
from zerowatch._diagnose.model.endings.failure import Failure, headline
from zerowatch._diagnose.model.replay.moment import moment_at
from zerowatch._format import notes
from zerowatch._format.parts import FrameTensor
from zerowatch._known.advice import WITHOUT_INIT, Advice, either
from zerowatch._known.symptoms.partitioned_weight import ABOUT_EMPTINESS
from zerowatch._known.warnings import weight_used_ungathered as known
from zerowatch._read.process import Process

_WRITES = re.compile(r"InPlace\w+|\w*[a-z]_")
_GATHER_AROUND = "make your call inside deepspeed.zero.GatheredParameters(list(model.parameters()), modifier_rank=0)"
# Not zero3_init_flag: accelerate hands transformers its ZeRO-3 configuration whatever that says.
_WITHOUT_INIT = Advice(
    "load the model without zero.Init: build it before the training arguments. Each "
    "rank then holds all of it for a while",
    WITHOUT_INIT,
)


def _partitioned_at(process: Process, number: int | None) -> list[Site]:
    builds = process.pinned(notes.Partitioned)
    build = next((note for note in reversed(builds) if number is not None and note.first <= number), None)
    return [Site.of("where it was partitioned", build.where)] if build else []


def _in_a_library(failure: Failure, package: str) -> Advice:
    options: list[str] = [try_another_release(package, failure.process.versions)]
    for setting in settings_behind(failure, package)[:1]:
        options.append(f"do without {setting}")
    if not failure.process.pinned(notes.Engine):
        options.append(_WITHOUT_INIT)
    return either(options)


def _fix(failure: Failure, weight: EmptyWeight) -> str:
    operations = [frame.operation for frame in failure.operation_frames]
    is_write = any(map(_WRITES.fullmatch, operations)) or any(f.library == "torch.nn.init" for f in failure.frames)
    if failure.note.in_module_call and failure.moment.stack:
        # A gather of one's own fails on a weight that is being prefetched, and is over before backward needs it.
        return (
            f"call deepspeed.zero.register_external_parameter({failure.module or 'model'}, {weight.subject}) before "
            "the first step, so that ZeRO-3 gathers it for that module too"
        )
    if is_write:
        return known.FIX["write"]
    gather = f"{known.FIX['read']}; add modifier_rank=0 if it changes a weight"
    if failure.process.pinned(notes.Engine) and weight.tensor.autograd == "leaf":
        return f"call the module that holds it (not its forward method); or, if no gradient is needed, {gather}"
    return gather


def _finding(failure: Failure, weight: EmptyWeight) -> Finding:
    tensor = weight.tensor
    aliases = failure.names.parameter(tensor.parameter)
    model = failure.names.model(aliases[0].model) if aliases else None
    return failure.finding(
        f"{weight.subject} was used while it was partitioned",
        symptom=failure.symptom or "partitioned-weight",
        confidence="established" if weight.is_proved else "likely",
        modules=[weight.subject.rpartition(".")[0]] if aliases or tensor.state else [],
        parameters=[alias.name for alias in aliases] or [weight.subject],
        model=model or (failure.note.model.class_ if failure.note.model else None),
        sites=[failure.site("the use"), *_partitioned_at(failure.process, tensor.parameter)],
        evidence=[f"The weight has shape {tensor.full_shape}, but was partitioned at the time, and so empty."],
        fix=_fix(failure, weight),
    )


def _used(case: Case, failure: Failure, weight: EmptyWeight) -> Finding | None:
    aliases = failure.names.parameter(weight.tensor.parameter)
    is_initialised = any(frame.library == "torch.nn.init" for frame in failure.frames)
    if failure.note.in_module_call and not aliases and not is_initialised:
        return None  # its model has no engine
    finding = _finding(failure, weight)
    if gather := failure.moment.phase("gather"):
        site = failure.names.site(gather.site)
        finding.sites.insert(1, Site.of("the gather", site))
        finding.evidence.append(f"The GatheredParameters{at(site)} was open, and this weight was not among its own.")
        finding.fix = "add that weight, and the others of its model that the block uses, to that GatheredParameters"
    elif aliases and not failure.moment.stack:
        finding.evidence.append(f"ZeRO-3 gathers it only while {aliases[0].module or 'the model'} is being called.")
    caller = failure.caller
    if caller and caller.package and not any(tensor.parameter is not None for tensor in _own_tensors(failure)):
        finding.evidence += describe_line(failure, caller)
        if failure.moment.stack or not failure.site().frames or settings_behind(failure, caller.package):
            finding.fix = _in_a_library(failure, caller.package)
        else:
            finding.fix = either(_GATHER_AROUND, _in_a_library(failure, caller.package))
    return finding


def _own_tensors(failure: Failure) -> Iterator[FrameTensor]:
    """Those that the user's innermost line names."""
    frame = next((frame for frame in reversed(failure.frames) if not frame.library), None)
    return (tensor for tensor in (frame.tensors if frame else ()) if tensor.on_line)


def _without_hooks(case: Case, failure: Failure, breach: Unhooked) -> Finding | None:
    removed = breach.note
    if not isinstance(removed, notes.HooksRemoved):
        return None
    finding = _finding(failure, breach.weight)
    # The removal is only noticed at the next probe. TRL makes it right after opening its gather.
    site = failure.names.site((moment_at(failure.process, removed.event).phase("gather") or removed).site)
    finding.evidence.append(
        f"The engine's hooks were removed at step {removed.step}{at(site)}, and never registered again."
    )
    if swallowed := failure.swallowed(removed.event - 2):
        finding.evidence.append(f"An exception came in between: {headline(swallowed[0])}")
    finding.sites.insert(0, Site.of("where the hooks were removed", site))
    finding.fix = "let no exception leave the block that removed the hooks: catch it inside"
    finding.start = Start(removed.event, "the hooks are removed")
    return finding


def _loaded(case: Case, failure: Failure, breach: LoadedIntoPlaceholders) -> Finding | None:
    if not breach.names and failure.symptom != "load-into-partitioned":
        return None
    names = breach.names or list(dict.fromkeys(re.findall(r"size mismatch for ([\w.]+):", failure.message)))
    return failure.finding(
        "a state dict was loaded into weights that were partitioned",
        sites=[failure.site("the load")],
        evidence=[f"ZeRO-3 had left {some(names) or 'those weights'} empty on this rank, and torch compares shapes."],
        fix="load inside GatheredParameters(..., modifier_rank=0), or before the model is partitioned",
        wont_help=["strict=False, which does not excuse shapes"],
    )


def _size_read(case: Case, failure: Failure, breach: SizeRead) -> Finding | None:
    if failure.note.type != "ZeroDivisionError" and not re.search(r"\[(-?\d+, )*0(, -?\d+)*\]|\(0\)", failure.message):
        return None
    if any(tensor.status and tensor.shape == [0] and tensor.on_line for _, tensor in failure.tensors()):
        return None
    site = failure.names.site(breach.note.site)
    return failure.finding(
        "a size of 0 was read from a partitioned weight, and used later",
        confidence="likely",
        parameters=[breach.subject],
        sites=[Site.of("the read", site), failure.site()],
        evidence=[
            f"`{breach.note.operation}`{at(site)} gave that of an empty tensor. The weight's is "
            f"{breach.note.full_shape}."
        ],
        fix=known.FIX[breach.note.use],
    )


def _silent_use(shared: Shared[notes.PlaceholderUse]) -> Finding:
    note = shared.note
    names = shared.process.names
    weights = [aliases[0] for aliases in map(names.parameter, note.parameters) if aliases]
    listed = [weight.name for weight in weights]
    first = listed[0] if listed else "The weight"
    evidence = [f"{first} has shape {note.full_shape}, but was partitioned at the time, and so empty."]
    if note.count > 1:
        evidence.append(f"That line did the same to {counted(note.count - 1, 'other weight')}.")
    return Finding(
        known.what(note),
        severity="warning" if note.use in known.SERIOUS else "info",
        ranks=shared.ranks,
        step=note.step,
        parameters=listed,
        modules=list(dict.fromkeys(weight.module for weight in weights)),
        model=names.model(weights[0].model) if weights else None,
        sites=[Site.of("the use", names.site(note.site)), *_partitioned_at(shared.process, note.parameters[0])],
        evidence=evidence,
        fix=known.FIX[note.use],
    )


def survey(case: Case) -> Iterator[Finding]:
    uses = case.shared(notes.PlaceholderUse, lambda note: not note.has_raised and note.use != "size")
    uses.sort(key=lambda shared: shared.note.use not in known.SERIOUS)
    return map(_silent_use, uses[:3])


CAUSE = Cause(
    "weight-used-ungathered",
    __doc__,
    symptoms=("partitioned-weight", "load-into-partitioned", "init-on-partitioned"),
    law=Law.WHOLE_WEIGHTS,
    refines={EmptyWeight: _used, Unhooked: _without_hooks, LoadedIntoPlaceholders: _loaded, SizeRead: _size_read},
    wording=ABOUT_EMPTINESS + "|division by zero",
    survey=survey,
)
