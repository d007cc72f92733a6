"""Finds the cause `operand-dtypes` in a recording."""

from __future__ import annotations

import re
from collections import Counter

from zerowatch._diagnose.endings.failure import Failure
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.rules import Rule
from zerowatch._format import notes
from zerowatch._format.parts import Frame, FrameTensor, NamedTensor
from zerowatch._known.causes import operand_dtypes as known
from zerowatch._read.names import Tensor, tensors_of

_ABOUT_DTYPES = re.compile(
    r"same dtype|expected scalar type|same type as input|should be the same|mixed dtype|Found dtype|dtypes match"
)
_PLUMBING = ("torch.", "deepspeed.comm", "deepspeed.utils")
_NAMES = {
    "Float": "float32",
    "float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Double": "float64",
    "double": "float64",
}


def _is_floating(tensor: FrameTensor) -> bool:
    return "float" in tensor.dtype


def _weights(failure: Failure) -> list[Tensor]:
    survey = failure.note.model
    models = failure.names.model_tables
    table = next((table for table in reversed(models) if survey is None or table.id == survey.model), None)
    return [t for t in tensors_of(table) if t.kind == "parameter" and "float" in t.dtype] if table else []


def _mixed_weights(failure: Failure) -> Finding | None:
    """Raised by DeepSpeed itself, as it flattens or gathers several weights at once."""
    dtypes = {weight.name: weight.dtype for weight in _weights(failure)}
    counts = Counter(dtypes.values())
    if len(counts) < 2:
        return None
    usual = counts.most_common(1)[0][0] if "float32" not in counts else next(d for d in counts if d != "float32")
    odd = [name for name, dtype in dtypes.items() if dtype != usual]
    return failure.finding(
        "the model's weights are of different dtypes",
        modules=list(dict.fromkeys(name.rpartition(".")[0] for name in odd))[:8],
        parameters=odd[:8],
        evidence=[f"{counted(counts[usual], 'weight')} are {usual}, and these are {dtypes[odd[0]]}: {some(odd)}."],
        fix=known.cast_the_weights("those weights", usual),
    )


def _origin(failure: Failure, dtype: str) -> tuple[Frame, FrameTensor] | None:
    """Where a tensor of that dtype is first seen among the calls that led to the error."""
    for frame in failure.frames:
        of_dtype = [tensor for tensor in frame.tensors if tensor.dtype == dtype and tensor.parameter is None]
        if frame.module is not None and of_dtype:
            return frame, max(of_dtype, key=lambda tensor: tensor.on_line)
    return None


def _state_of_dtype(failure: Failure, dtype: str) -> list[str]:
    ran = {(module.model, module.name) for module in map(failure.names.module, failure.last_pass.modules)}
    tensors = (tensor for table in failure.names.model_tables for tensor in tensors_of(table))
    return list(dict.fromkeys(t.name for t in tensors if t.dtype == dtype and (t.model, t.module) in ran))


def _odd_operand(failure: Failure) -> Finding | None:
    named = {_NAMES[word] for word in re.findall(r"\w+", failure.message) if word in _NAMES}
    seen = {tensor.dtype for frame in failure.frames[-3:] for tensor in frame.tensors if _is_floating(tensor)}
    clashing = named if len(named) == 2 else seen
    in_hand = (tensor.dtype for _, tensor in failure.tensors() if tensor.parameter is not None)
    usual = next(in_hand, None) or next(
        (d for d, _ in Counter(w.dtype for w in _weights(failure)).most_common(1)), None
    )
    if len(clashing) != 2 or usual is None or usual not in clashing:
        return None
    odd, where = (clashing - {usual}).pop(), f"module {failure.module}" if failure.module else "the root module"
    summary = f"a {odd} tensor met the {usual} weights of {where}"
    inputs = failure.process.last(notes.Inputs) if failure.moment.phase("forward") else None
    given = [tensor for tensor in inputs.tensors if tensor.dtype == odd] if inputs else []
    operand = next((tensor for _, tensor in failure.tensors() if tensor.dtype == odd), None)
    same = [tensor for tensor in given if operand and tensor.shape == operand.shape]
    if inputs and same:
        return failure.finding(
            summary,
            confidence="established" if len(same) == 1 else "likely",
            sites=[Site.of("the call", failure.names.site(inputs.site))],
            evidence=[f"The engine was given {_input_name(same[0])} as {odd}, and its weights are {usual}."],
            fix=known.cast_the_input(_input_name(same[0]), usual),
        )
    finding = _made_inside(failure, summary, odd, usual)
    if given:
        names = some([_input_name(tensor) for tensor in given])
        finding.confidence = "likely"
        finding.evidence.append(f"The engine was given {names} as {odd} too.")
        finding.fix += f"; if it is computed from an input, {known.cast_the_input('that', usual)}"
    return finding


def _input_name(tensor: NamedTensor) -> str:
    return f"input {tensor.name}" if tensor.name.isdecimal() else f"`{tensor.name}`"


def _made_inside(failure: Failure, summary: str, odd: str, usual: str) -> Finding:
    origin = _origin(failure, odd)
    if origin is None:
        fix = known.cast_the_result("the other operand", usual)
        return failure.finding(
            f"an operation was given both {odd} and {usual}",
            confidence="likely",
            evidence=[f"The weights are {usual}."],
            fix=fix,
        )
    frame, tensor = origin
    name, holder = tensor.state or tensor.name, frame.module or "the root module"
    if tensor.argument and frame.module:
        evidence = [f"{holder} was given it as `{name}`, so it comes from an earlier module or from the caller."]
        if state := _state_of_dtype(failure, odd):
            evidence.append(f"Of the modules that had run, these tensors are {odd}: {some(state)}.")
        return failure.finding(summary, confidence="likely", evidence=evidence, fix=known.find_the_source(odd, usual))
    evidence = [f"`{name}` is {odd} in the {frame.function} of {holder}, and in no call around it."]
    return failure.finding(summary, evidence=evidence, fix=known.cast_the_result(f"`{name}`", usual))


def explain(case: Case, failure: Failure) -> Finding | None:
    if not failure.frames or not (failure.symptom == "dtype-mismatch" or _ABOUT_DTYPES.search(failure.message)):
        return None
    library = failure.frames[-1].library
    if not library.startswith(("deepspeed", "torch.distributed")) or library.endswith("zero.linear"):
        return _odd_operand(failure)
    callers = [frame.library for frame in failure.frames if not frame.library.startswith(_PLUMBING)]
    return _mixed_weights(failure) if callers and callers[-1].startswith("deepspeed.runtime") else None


RULE = Rule(known.CAUSE, explain=explain, precedence=5)
