"""An operation was given two floating-point types.

With `bf16` or `fp16` enabled, DeepSpeed casts the weights and leaves the inputs alone. A float32 batch, or a tensor
that the forward makes with the default dtype, then meets a 16-bit weight. ZeRO-3 also flattens and gathers weights
together, which fails if some were left in another dtype, as adapters often are.

**Fix.** Cast the odd tensor to the dtype of the weights, where it is made.
"""

from __future__ import annotations

import re
from collections import Counter

from zerowatch._diagnose.cause import Cause
from zerowatch._diagnose.describe.libraries import describe_line, try_another_release
from zerowatch._diagnose.findings.finding import Finding, Site
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.laws.law import Law
from zerowatch._diagnose.laws.operands_agree import MixedDtypes, MixedWeights, floating_weights
from zerowatch._diagnose.model.case import Case
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.placement import add_first_disagreement
from zerowatch._format import notes
from zerowatch._format.parts import Frame, FrameTensor, NamedTensor
from zerowatch._known.advice import either
from zerowatch._read.names import tensors_of

_NAMES = {
    "Float": "float32",
    "float": "float32",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Double": "float64",
    "double": "float64",
}


def _cast_the_input(name: str, dtype: str) -> str:
    return f"cast {name} with .to(torch.{dtype}) before the call: the engine does not cast its inputs"


def _cast_the_result(name: str, dtype: str) -> str:
    return f"make {name} {dtype} where it is computed, or cast it back with .to(torch.{dtype}) before that call"


def _mixed_weights(case: Case, failure: Failure, breach: MixedWeights) -> Finding:
    dtypes = {weight.name: weight.dtype for weight in breach.weights}
    counts = Counter(dtypes.values())
    usual = next(dtype for dtype, _ in counts.most_common() if dtype != "float32")
    odd = [name for name, dtype in dtypes.items() if dtype != usual]
    options = [
        f"cast those weights to {usual} before the engine is built",
        try_another_release("deepspeed", case.versions),
    ]
    if "lora_" in odd[0]:
        options.insert(
            0, "pass autocast_adapter_dtype=False to get_peft_model, so that the adapters stay as the model is"
        )
    evidence = [f"{counted(counts[usual], 'weight')} are {usual}, and these are {dtypes[odd[0]]}: {some(odd)}."]
    if failure.caller:
        evidence += describe_line(failure, failure.caller)
    adapter = failure.process.last(notes.Adapter) if "lora_" in odd[0] else None
    made = adapter or failure.process.last(notes.Build)
    label = "where the adapter was added" if adapter else "where the engine was built"
    return failure.finding(
        "DeepSpeed put weights of different dtypes into one buffer",
        modules=list(dict.fromkeys(name.rpartition(".")[0] for name in odd))[:8],
        parameters=odd[:8],
        sites=[Site.of(label, failure.names.site(made.site if made else None)), failure.site()],
        evidence=evidence,
        fix=either(options),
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


def _usual_dtype(failure: Failure) -> str | None:
    in_hand = (tensor.dtype for _, tensor in failure.tensors() if tensor.parameter is not None)
    commonest = Counter(weight.dtype for weight in floating_weights(failure)).most_common(1)
    return next(in_hand, None) or next((dtype for dtype, _ in commonest), None)


def _trace_back(failure: Failure, odd: str, usual: str) -> Finding:
    where = f"module {failure.module}" if failure.module else "the root module"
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
            fix=_cast_the_input(_input_name(same[0]), usual),
        )
    finding = _made_inside(failure, summary, odd, usual)
    if given:
        names = some([_input_name(tensor) for tensor in given])
        finding.confidence = "likely"
        finding.evidence.append(f"The engine was given {names} as {odd} too.")
        finding.fix += f"; if it is computed from an input, {_cast_the_input('that', usual)}"
    return finding


def _odd_operand(failure: Failure, clashing: set[str]) -> Finding | None:
    if len(clashing) != 2:  # an operand that the line computes is not recorded, and the message may name its dtype
        clashing = {_NAMES[word] for word in re.findall(r"\w+", failure.message) if word in _NAMES}
    usual = _usual_dtype(failure)
    if len(clashing) != 2 or usual is None or usual not in clashing:
        return None
    odd = (clashing - {usual}).pop()
    return _trace_back(failure, odd, usual)


def _input_name(tensor: NamedTensor) -> str:
    return f"input {tensor.name}" if tensor.name.isdecimal() else f"`{tensor.name}`"


def _made_inside(failure: Failure, summary: str, odd: str, usual: str) -> Finding:
    origin = _origin(failure, odd)
    if origin is None:
        fix = _cast_the_result("the other operand", usual)
        return failure.finding(
            f"an operation was given both {odd} and {usual}",
            confidence="likely",
            evidence=[f"The weights are {usual}."],
            fix=fix,
        )
    frame, tensor = origin
    name = tensor.state or tensor.name
    holder = frame.module or "the root module"
    if tensor.argument and frame.module:
        evidence = [f"{holder} got its `{name}` as {odd}, from an earlier module or from the caller."]
        if state := _state_of_dtype(failure, odd):
            evidence.append(f"Of the modules that had run, these tensors are {odd}: {some(state)}.")
        return failure.finding(
            summary,
            confidence="likely",
            evidence=evidence,
            fix=f"make {some(state)} {usual}"
            if state
            else f"find the tensor that is {odd} first, and cast it to {usual}. ZEROWATCH=deep names its module",
        )
    evidence = [f"`{name}` is {odd} in the {frame.function} of {holder}, and in no call around it."]
    return failure.finding(summary, evidence=evidence, fix=_cast_the_result(f"`{name}`", usual))


def _mixed_operands(case: Case, failure: Failure, breach: MixedDtypes) -> Finding | None:
    finding = _odd_operand(failure, breach.dtypes)
    if finding is None and len(breach.dtypes) == 2:
        shown = some([f"`{tensor.name}` is {tensor.dtype}" for tensor in failure.operands])
        summary = f"an operation was given both {some(sorted(breach.dtypes))}"
        fix = "cast one of them to the other's dtype, with .to(), before that call"
        finding = failure.finding(summary, confidence="likely", evidence=[f"There, {shown}."] if shown else [], fix=fix)
    return finding and add_first_disagreement(failure, finding, "dtypes")


CAUSE = Cause(
    "operand-dtypes",
    __doc__,
    symptoms=("dtype-mismatch",),
    law=Law.OPERANDS_AGREE,
    refines={MixedDtypes: _mixed_operands, MixedWeights: _mixed_weights},
    wording=r"dtype|(scalar|same|tensor|data) type|type as input|should be the same",
)
