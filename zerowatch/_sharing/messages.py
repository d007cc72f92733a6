"""What of an exception's message is safe to publish: only the sentences that libraries are known to write.

A message is matched without its white space, as symptoms are. Inside a match, only the patterns' own words, their
numbers and punctuation stay, so that a wildcard lets nothing through.
"""

from __future__ import annotations

import builtins
import functools
import re
from collections.abc import Iterator

from zerowatch._format.layout import REMOVED_MARK
from zerowatch._known.peer_errors import PEER_ERROR
from zerowatch._known.symptom import compiled, squeeze
from zerowatch._known.symptoms import SYMPTOMS

_N = r"-?\d{1,15}"
_SHAPE = rf"(?:torch\.Size\()?[\[(]?(?:{_N}(?:[,x]{_N}){{0,11}},?)?[\])]?\)?"
_DEVICES = "cpu|meta|cuda|xpu|npu|mps|hpu|xla"
_DEVICE = rf"(?:{_DEVICES})(?::\d{{1,3}})?"
_DTYPES = (
    "bfloat16|float16|float32|float64|float|double|half|long|uint8|int8|int16|int32|int64|int|bool"
    "|BFloat16|Half|Float|Double|Long|Int|Byte|Char|Short|Bool"
)
_DTYPE = rf"(?:torch\.|c10::)?(?:{_DTYPES})"
_TYPES = "NoneType|Tensor|Parameter|Linear|Embedding|ZeROOrderedDict|OrderedDict|numpy|ndarray"
_TYPE = r"'[\w.]{1,60}'"
_AMOUNT = r"[\d.]{1,15} (?:bytes|KiB|MiB|GiB|EB)"
_MARKS = (
    "ds_id|ds_status|ds_shape|ds_numel|ds_tensor|ds_persist|ds_active_sub_modules|ds_grads_remaining|ds_summary"
    "|ds_secondary_tensor|ds_external_parameters|_in_forward|_external_params|partition_numel|partition_gradients"
    "|ds_process_group|partition|all_gather_coalesced|all_gather"
)
_METADATA = rf"metadata: \{{'shape': {_SHAPE}, 'dtype': {_DTYPE}, 'device': device\(type='\w+'(?:, index=\d+)?\)\}}"
_SENTENCES = (
    # torch: shapes, dtypes, devices and autograd
    rf"The size of tensor a \({_N}\) must match the size of tensor b \({_N}\) at non-singleton dimension {_N}",
    rf"The expanded size of the tensor \({_N}\) must match the existing size \({_N}\) at non-singleton dimension {_N}",
    rf"mat1 and mat2 shapes cannot be multiplied \({_SHAPE} and {_SHAPE}\)",
    rf"mat1 and mat2 must have the same dtype, but got {_DTYPE} and {_DTYPE}",
    rf"expected (?:m1 and m2|mat1 and mat2) to have the same dtype, but got: {_DTYPE} != {_DTYPE}",
    rf"mixed dtype \(CPU\): (?:expect parameter to have scalar type of {_DTYPE}|all inputs must share same datatype)",
    r"Input type \([\w.]{1,40}\) and (?:weight|bias) type \([\w.]{1,40}\) should be the same",
    r"Expected query, key, and value to have the same dtype|source and destination dtypes match",
    r"(?:different number of|contains a) parameter groups?|with base 10: 'auto'",
    rf"Found dtype {_DTYPE} but expected {_DTYPE}",
    rf"expected scalar type {_DTYPE} but found {_DTYPE}",
    rf"Input type \({_DTYPE}\) and (?:weight|bias) type \({_DTYPE}\) should be the same",
    rf"shape '{_SHAPE}' is invalid for input of size {_N}",
    rf"Sizes of tensors must match except in dimension {_N}\. Expected size {_N} but got size {_N}",
    rf"stack expects each tensor to be equal size, but got {_SHAPE} at entry {_N} and {_SHAPE} at entry {_N}",
    rf"size mismatch, got input \({_N}\), mat \({_SHAPE}\), vec \({_N}\)",
    rf"index {_N} is out of bounds for dimension {_N} with size {_N}",
    rf"Dimension out of range \(expected to be in range of {_SHAPE}, but got {_N}\)",
    rf"Target {_N} is out of bounds|index out of range in self|(?:list|tuple) index out of range",
    rf"Expected input batch_size \({_N}\) to match target batch_size \({_N}\)",
    rf"Expected weight to be of same shape as normalized_shape, but got weight of shape {_SHAPE}",
    rf"returned an invalid gradient at index {_N} - got {_SHAPE} but expected shape compatible with {_SHAPE}",
    r"mat2 must be a matrix(?:, got \d-D tensor)?",
    r"(?:not enough|too many) values to unpack(?: \(expected \d+(?:, got \d+)?\))?",
    rf"size mismatch for [\w.]{{1,200}}: copying a param with shape {_SHAPE} from checkpoint, the shape in current "
    rf"model is {_SHAPE}",
    r"Error\(s\) in loading state_dict for|(?:Missing|Unexpected) key\(s\) in state_dict(?:: (?:\"[\w.]{1,200}\",?)+)?",
    rf"Expected all tensors to be on the same device, but found at least two devices, {_DEVICE} and {_DEVICE}",
    rf"but got \w{{1,20}} is on {_DEVICE}, different from other tensors on {_DEVICE}",
    rf"Tensor on device {_DEVICE} is not on the expected device {_DEVICE}",
    rf"found (?:two|at least two) different devices {_DEVICE}, {_DEVICE}",
    r"Cannot copy out of meta tensor; no data|Trying to backward through the graph a second time",
    r"element \d+ of tensors does not require grad and does not have a grad_fn",
    r"one of the variables needed for gradient computation has been modified by an inplace operation",
    r"Recomputed values for the following tensors have different metadata than during the forward pass",
    rf"tensor at position \d+:|(?:saved|recomputed) {_METADATA}",
    r"Inference tensors cannot be saved for backward|Inplace update to inference tensor outside InferenceMode",
    r"Inference tensors do not track version counter|grad can be implicitly created only for scalar outputs",
    r"is a view and its base or another view of its base has been modified inplace",
    r"is a view and is being modified inplace|(?:Pre|Post)BackwardFunction(?:For)?ModuleBackward",
    r"BackwardHookFunctionBackward|BackwardHookFunction|LinearFunctionForZeroStage3Backward",
    r"(?:DeepSpeedZeroOptimizer_Stage3|DeepSpeedZeroOptimizer|DeepSpeedZeRoOffload) is not an Optimizer",
    r"without an optimizer|must provide optimizer|object has no attribute '(?:backward|step|optimizer)'",
    r"loss must be a scalar tensor|failed finding central directory|PytorchStreamReader failed reading zip archive",
    # memory
    rf"(?:CUDA|HIP) out of memory\. Tried to allocate (?:more than )?{_AMOUNT}|out of memory",
    rf"GPU \d+ has a total capaci?ty of {_AMOUNT} of which {_AMOUNT} is free|this process has {_AMOUNT} memory in use",
    rf"{_AMOUNT} is (?:allocated by PyTorch|reserved by PyTorch but unallocated)",
    rf"DefaultCPUAllocator: (?:can't allocate memory|not enough memory): you tried to allocate {_AMOUNT}",
    # collectives
    rf"\[\d+\] is setting up NCCL communicator and retr(?:ie|ei)ving ncclUniqueId from \[0\]|wait timeout after {_N}ms",
    r"Ran out of input|invalid load key|Connection reset by peer|Broken pipe",
    r"CUDA kernel errors might be asynchronously reported at some other API call",
    # Python
    rf"{_TYPE} object (?:has no attribute(?: '(?:{_MARKS})')?|is not (?:iterable|subscriptable|callable))",
    r"not supported between instances of '(?:str|int|float)' and '(?:str|int|float)'|input_value='auto'",
    r"division by zero|maximum recursion depth exceeded|dictionary changed size during iteration",
    r"\[Errno \d+\]|No such file or directory|Permission denied|No space left on device|Connection refused",
    r"got an unexpected keyword argument|missing \d+ required positional arguments?",
)
# A user's own dictionary can have an 'id' too, so these count only beside DeepSpeed's own keys.
_PARAMETER_SUMMARY = (
    rf"'(?:id|numel|ds_numel|shape|ds_shape|grad_shape|ds_tensor\.shape)': (?:None|{_SHAPE})",
    r"'status': '(?:AVAILABLE|NOT_AVAILABLE|INFLIGHT)'|'(?:requires_grad|persist)': (?:True|False)",
    r"'active_sub_modules': (?:set\(\)|\{[\d,]{1,200}\})",
)
_WILDCARD = re.compile(r"(?:(?<!\\)\.|\[\^[^]]*\])\{\d*,\d+\}\??")
# Words that the rules look for anywhere in a message. Alone, they say nothing of anyone's data.
_LONE_WORDS = frozenset({"dimension", "dimensions", "empty", "dtype", "dtypes", *_DEVICES.split("|")})
_LONE_PHRASES = r"\b[12]-?D\b|\b(?:scalar|same) type\b|\b0\b(?![.\d-])|\b(?:cuda|xpu|npu|hpu|xla):\d{1,2}\b"
_TOKEN = re.compile(r"\[removed(?: #\d+)?\]|\d{1,3}(?:\.\d{1,3}){3}|\w+|\s+|.", re.DOTALL)
_WORD = re.compile(r"[A-Za-z_]\w*")
_PUNCTUATION = frozenset("()[]{}<>'\"`.,:;!?=*+-/@#%&|\\")


def _catalogue() -> Iterator[str]:
    yield from (*_SENTENCES, *_PARAMETER_SUMMARY, PEER_ERROR, _TYPES)
    for symptom in SYMPTOMS.values():
        for signature in symptom.signatures:
            yield from filter(None, (signature.text, signature.near, signature.unless))
        for known in symptom.known_causes:
            yield from filter(None, (known.hint, known.against))


@functools.cache
def _vocabulary() -> frozenset[str]:
    words = {name for name, value in vars(builtins).items() if isinstance(value, type)}
    for pattern in _catalogue():
        literal = re.sub(r"\\[a-zA-Z]|\{\d*,\d*\}", " ", pattern)
        # Both spellings of `[Dd]isagreement`, `retr(ie|ei)ving` and `arguments?`.
        for choice in (1, 2):
            spelt = re.sub(r"\[(\w)(\w)\]", rf"\{choice}", literal)
            spelt = re.sub(r"(?<=\w)\((?:\?:)?(\w+)\|(\w+)\)", rf"\{choice}", spelt)
            words.update(_WORD.findall(re.sub(r"(\w)\?", r"\1" if choice == 1 else "", spelt)))
        words.update(_WORD.findall(literal))
    return frozenset(words)


@functools.cache
def _with_named_wildcards(pattern: str) -> re.Pattern[str]:
    return compiled(_WILDCARD.sub(lambda wildcard: f"(?P<any{wildcard.start()}>{wildcard[0]})", pattern))


def _known_characters(kind: str, message: str) -> list[bool]:
    """For each character, whether it lies inside a known sentence. A digit that only a wildcard matched does not."""
    text = f"{kind}: {message}"
    places = [place for place, letter in enumerate(text) if not letter.isspace()]
    squeezed = squeeze(text)
    is_known = [False] * len(text)
    has_summary = "'ds_numel':" in squeezed
    for pattern in _catalogue():
        if pattern in _PARAMETER_SUMMARY and not has_summary:
            continue
        for match in _with_named_wildcards(pattern).finditer(squeezed):
            if match.end() == match.start():
                continue
            by_wildcards = {places[place] for name in match.groupdict() for place in range(*match.span(name))}
            for place in range(places[match.start()], places[match.end() - 1] + 1):
                is_known[place] |= place not in by_wildcards or not text[place].isdigit()
    return is_known[len(text) - len(message) :]


def _is_plain(token: str, names: frozenset[str]) -> bool:
    """A word of the patterns or of the model, a number, or such as `12000ms` and `2x32`."""
    if token in _vocabulary() or token in names or token in _PUNCTUATION:
        return True
    return bool(re.fullmatch(r"\d{1,15}(?:x\d{1,15}){0,11}(?:ms|D|EB)?|rank\d{1,6}", token, re.ASCII))


class MessageFilter:
    """Removed text becomes a numbered mark, so that equal messages stay equal, and different ones different."""

    def __init__(self, names: frozenset[str] = frozenset()) -> None:
        """`names` are the parts of the model's own names, which the recording holds anyway."""
        self._names = names
        self._marks: dict[str, str] = {}
        self._done: dict[tuple[str, str], str] = {}

    def _mark(self, text: str) -> str:
        core = text.strip()
        if not core or set(core) <= _PUNCTUATION | {" "}:
            return text if len(core) < 8 else " "
        mark = self._marks.setdefault(core, f"{REMOVED_MARK}{len(self._marks) + 1}]")
        return f"{' ' if text[0].isspace() else ''}{mark}{' ' if text[-1].isspace() else ''}"

    def __call__(self, kind: str, message: str) -> str:
        if (kind, message) not in self._done:
            self._done[kind, message] = self._filter(kind, message)
        return self._done[kind, message]

    def _filter(self, kind: str, message: str) -> str:
        is_known = _known_characters(kind, message)
        for match in re.finditer(_LONE_PHRASES, message):
            is_known[match.start() : match.end()] = [True] * len(match[0])
        parts: list[str] = []
        removed = ""
        for token in _TOKEN.finditer(message):
            text = token[0]
            is_in_sentence = is_known[token.start()] and _is_plain(text, self._names)
            if is_in_sentence or text in _LONE_WORDS:
                parts += [self._mark(removed), text]
                removed = ""
            else:
                removed += text
        return "".join([*parts, self._mark(removed)])
