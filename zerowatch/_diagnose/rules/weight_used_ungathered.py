"""Finds the cause `weight-used-ungathered` in a recording."""

from __future__ import annotations

import re

from zerowatch._diagnose.endings.failure import Failure, headline
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import at, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.replay.moment import moment_at
from zerowatch._diagnose.rules import Rule
from zerowatch._diagnose.weights.emptiness import placeholder
from zerowatch._format import notes
from zerowatch._format.parts import FrameTensor
from zerowatch._known.causes import weight_used_ungathered as known


def _is_write(failure: Failure) -> bool:
    is_in_initialiser = any(frame.library == "torch.nn.init" for frame in failure.frames)
    return is_in_initialiser or failure.symptom in ("load-into-partitioned", "init-on-partitioned")


def _outside_every_engine(failure: Failure, tensor: FrameTensor) -> Finding | None:
    if failure.note.in_module_call and not _is_write(failure):
        return None
    name = tensor.state or tensor.name
    fix = known.gather_on_every_rank(_is_write(failure))
    if not _is_write(failure):
        fix += f"; {known.MAY_WRITE}"
    return failure.finding(
        f"{name} was used while it was partitioned",
        symptom=failure.symptom or "partitioned-weight",
        confidence="established" if tensor.on_line or _is_write(failure) else "likely",
        modules=[name.rpartition(".")[0]] if tensor.state else [],
        parameters=[name],
        model=failure.note.model.class_ if failure.note.model else None,
        sites=[failure.site("the use")],
        evidence=[f"{name} has shape {tensor.full_shape}, but zero.Init had partitioned it, so it was empty."],
        fix=fix,
        wont_help=["an engine: its hooks gather a weight only while the weight's own module is being called"],
    )


def _loaded_into_placeholders(failure: Failure) -> Finding | None:
    """load_state_dict raises only after it has tried every weight, so its frames hold none of them."""
    has_partitioned = bool(failure.process.pinned(notes.Partitioned)) or bool(failure.process.pinned(notes.Register))
    if failure.symptom != "load-into-partitioned" or not has_partitioned:
        return None
    keys = list(dict.fromkeys(re.findall(r"size mismatch for ([\w.]+):", failure.message)))
    return failure.finding(
        "a state dict was loaded into weights that were partitioned",
        sites=[failure.site("the load")],
        evidence=[f"ZeRO-3 had left {some(keys) or 'those weights'} empty on this rank, and torch compares shapes."],
        fix=known.GATHER_TO_LOAD,
        wont_help=["strict=False, which does not excuse shapes"],
    )


def _size_of_a_placeholder(failure: Failure) -> Finding | None:
    """A size that was read from a partitioned weight outlives the read, which itself leaves no trace."""
    is_asked_for = re.search(r"shape '\[(?:-?\d+, )*0(?:, -?\d+)*\]' is invalid", failure.message)
    has_other_source = any(tensor.shape and 0 in tensor.shape and not tensor.status for _, tensor in failure.tensors())
    if not is_asked_for or has_other_source or not failure.process.pinned(notes.Partitioned):
        return None
    return failure.finding(
        "a size of 0 may have been read from a partitioned weight",
        confidence="possible",
        evidence=[
            "No tensor there is empty. Under zero.Init, a weight's shape reads [0] outside its module's forward."
        ],
        fix=known.READ_THE_WHOLE_SHAPE,
    )


def explain(case: Case, failure: Failure) -> Finding | None:
    tensor = placeholder(failure)
    if tensor is None:
        return _loaded_into_placeholders(failure) or _size_of_a_placeholder(failure)
    names = failure.names.parameter(tensor.parameter)
    if not names:
        return _outside_every_engine(failure, tensor)
    weight, process = names[0], failure.process
    evidence = [f"{weight.name} has shape {tensor.full_shape}, but was partitioned at the time, and so empty."]
    sites = [failure.site("the use")]
    is_write = _is_write(failure)
    fix = known.gather_on_every_rank(is_write)
    removed, registered = process.last(notes.HooksRemoved), process.last(notes.Register)
    if removed and registered and removed.number > registered.number:
        # The removal is only noticed at the next probe. TRL makes it right after opening its gather.
        site = failure.names.site((moment_at(process, removed.event).phase("gather") or removed).site)
        evidence.append(
            f"The engine's hooks were removed at step {removed.step}{at(site)}, and never registered again."
        )
        if swallowed := failure.swallowed(removed.event - 2):
            evidence.append(f"An exception came in between: {headline(swallowed[0])}")
        sites.insert(0, Site.of("where the hooks were removed", site))
        fix = known.CATCH_INSIDE
    else:
        evidence.append(f"ZeRO-3 gathers it only while {weight.module or 'the model'} itself is being called.")
        if not is_write:
            fix += "; or call the module (not its forward method) instead"
    return failure.finding(
        f"{weight.name} was used while it was partitioned",
        symptom=failure.symptom or "partitioned-weight",
        confidence="established" if tensor.on_line or is_write else "likely",
        modules=[weight.module],
        parameters=[name.name for name in names],
        model=failure.names.model(weight.model),
        sites=sites,
        evidence=evidence,
        fix=fix,
    )


RULE = Rule(known.CAUSE, explain=explain, precedence=6)
