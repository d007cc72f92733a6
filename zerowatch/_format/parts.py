"""The records that occur inside notes and tables. A field with a default may be absent from a file."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from zerowatch._format.text import CheckpointName, Code, Key, Message, SourceFile, ThreadName, Variable

Ranges = list[list[int]]  # [[first, count], ...]
BlockKind = Literal["loop", "rank-test", "setting-test", "test"]  # every rank should answer a setting-test alike
BoundView = Literal["bound", "changed"]  # a view that torch forbids to change in place; and its base has been
Autograd = Literal["graph", "leaf", "none", "inference"]  # it has a grad_fn; only requires_grad; neither
TensorKind = Literal["parameter", "buffer", "attribute"]


@dataclass(kw_only=True)
class Tensor:
    device: Code
    dtype: Code
    shape: list[int] | None
    # Of a ZeRO-3 weight only:
    parameter: int | None = None  # DeepSpeed's id
    status: Code | None = None
    full_shape: list[int] | None = None


@dataclass(kw_only=True)
class NamedTensor(Tensor):
    name: Key


@dataclass(kw_only=True)
class FrameTensor(NamedTensor):
    name: Variable
    argument: bool
    on_line: bool  # the failing expression names it
    is_operand: bool = False  # it, or a view of it, was given to the frame's operation
    state: Code | None  # its name in the model, if it belongs to that
    copied_at: int | None = None  # the site of the deep copy that made it empty
    autograd: Autograd | None = None
    view: BoundView | None = None
    extremes: list[int] | None = None  # the lowest and highest id or label, if a lookup on the CPU failed


@dataclass(kw_only=True)
class ModelTensor(NamedTensor):
    name: Code
    module: Code
    kind: Code


class Block(NamedTuple):
    kind: BlockKind
    line: int


@dataclass(kw_only=True)
class Frame:
    file: SourceFile
    line: int
    function: Code
    library: Code = ""  # a dotted module; "python" for the standard library; empty for the user's own
    name: Code = ""  # a library function's qualified name
    # In a call site:
    blocks: list[Block] = field(default_factory=list)  # around its line, from the outside in
    settings: list[Code] = field(default_factory=list)  # that a framework reads there
    # In an exception:
    module: Code | None = None  # the name of its `self` in the model
    tensors: list[FrameTensor] = field(default_factory=list)
    operation: Code = ""  # the function, operator or `.attribute` that it had got to. Python 3.10 does not tell
    raises: bool = False  # its line is a `raise` or an `assert`
    flags: dict[Variable, bool] = field(default_factory=dict)
    argument_types: dict[Code, Code] = field(default_factory=dict)

    @property
    def package(self) -> str | None:
        """None for a frame of the user's."""
        return self.library.partition(".")[0] or None


@dataclass(kw_only=True)
class CallSite:
    frames: list[Frame]  # the job's own, from the inside out
    through: list[Code]  # the library calls beneath them, each as "package name", from the inside out

    def passes_through(self, *packages: str) -> bool:
        return any(call.partition(" ")[0] in packages for call in self.through)


@dataclass(kw_only=True)
class ThreadStack:
    name: ThreadName
    frames: list[Frame]  # from the inside out
    is_at_work: bool = False  # beside the main thread, it may yet issue a collective or write a file


@dataclass(kw_only=True)
class MemorySample:
    resident: int
    oom_kills: int | None = None  # the kernel's count, for the whole host
    host: list[int] | None = None  # [bytes in use, limit]
    cgroup: list[int] | None = None

    @property
    def pools(self) -> dict[str, list[int]]:
        return {name: pool for name, pool in (("cgroup", self.cgroup), ("host", self.host)) if pool}


class Issued(NamedTuple):
    """A collective, as far as its members must agree on it."""

    operation: Code
    dtype: Code | None
    elements: int


@dataclass(kw_only=True)
class LanePosition:
    ranks: list[list[int]]  # the group's members, as ranges
    count: int  # of the collectives that this rank has issued in it
    latest: list[Issued]  # the last of those, oldest first


@dataclass(kw_only=True)
class PassStart:
    step: int
    site: int
    phases: list[Code] = field(default_factory=list)


@dataclass(kw_only=True)
class OpenTrace:
    """A coordinator's half-recorded trace, at a hook registration."""

    engine: int
    began: PassStart | None
    length: int
    renumbered: int
    modules: list[int]
    example: list[int | None] | None  # one module's old and new id


class Holder(NamedTuple):
    deepspeed_id: int
    module: int | None


@dataclass(kw_only=True)
class HeldParameter:
    parameter: int
    by: list[Holder]


@dataclass(kw_only=True)
class DeviceSurvey:
    count: int
    parameters: int
    tensors: list[ModelTensor]  # the first few


@dataclass(kw_only=True)
class ModelSurvey:
    class_: Code
    model: int | None  # None if no engine knows it
    devices: dict[Code, DeviceSurvey]


@dataclass(kw_only=True)
class ErrorSummary:
    type: Code
    message: Message
    frames: list[Frame]  # from the outside in


class MissingAttribute(NamedTuple):
    name: Variable
    owner: Code  # the class of what lacks it
    package: Code  # of that class


class Resized(NamedTuple):
    name: Key
    saved: list[int]
    now: list[int]


@dataclass(kw_only=True)
class StateDifference:
    """Between saved weights and a model. Each list has only the first few."""

    missing: list[Key]
    unexpected: list[Key]
    resized: list[Resized]
    partitioned: list[Key]  # they would fit if they were gathered
    count: int


class EngineProgress(NamedTuple):
    engine: int
    steps: int
    backwards: int  # since the last of those steps


class MemoryUse(NamedTuple):
    resident: int
    device: int | None


@dataclass(kw_only=True)
class InputHistory:
    name: Key
    shape: list[int]
    earlier_passes: int  # in which it was given
    smallest: list[int] | None  # of those, by their elements
    largest: list[int] | None


@dataclass(kw_only=True)
class CheckpointFile:
    name: CheckpointName
    size: int
    is_cut_short: bool = False


Pool = Literal["host", "device"]
# persistent, in-use, held and prefetched are whole weights: kept for good, by a module, by a gather, and for later.
Account = Literal[
    "partitioned",
    "persistent",
    "in-use",
    "held",
    "prefetched",
    "whole",
    "gradients",
    "optimizer",
    "buckets",
    "other-models",
]


@dataclass(kw_only=True)
class Ledger:
    """One rank's bytes."""

    host: dict[Account, int]
    device: dict[Account, int]
    host_total: int
    device_total: int | None = None  # allocated
    device_reserved: int | None = None
    device_capacity: int | None = None


@dataclass(kw_only=True)
class SavedState:
    tag: CheckpointName
    step: int


@dataclass(kw_only=True)
class FirstBadOutput:
    """Of a pass, in deep mode."""

    module: int
    had_bad_input: bool


# checkpoint: it ran inside a reentrant one, none of whose inputs needs a gradient. no-grad: it ran with gradients off.
# unreached: it ran with them on, and backward did not come.
# left-out: it was not among the optimizer's parameters. unfrozen: it was frozen when the engine was built.
UntrainedReason = Literal["checkpoint", "no-grad", "unreached", "not-run", "left-out", "unfrozen"]


@dataclass(kw_only=True)
class UntrainedWeights:
    reason: UntrainedReason
    names: list[Code]  # the first few
    count: int
    share: float  # of the model's trainable elements
    site: int

    @property
    def described(self) -> str:
        others = self.count - 1
        return f"{self.names[0]} and {others} more" if others else self.names[0]


@dataclass(kw_only=True)
class Generation:
    site: int
    class_: Code
    prompt_shape: list[int] | None
    asked_synced: bool | None
    synced: bool | None  # what generate settled on; known once its loop runs
    training: bool
    checkpointing: bool
    passes: int
    use_cache: int | None
    max_new_tokens: int | None
    max_length: int | None


@dataclass(kw_only=True)
class StepSummary:
    """What the integrations have learnt during a chapter."""

    memory: dict[Code, MemoryUse] = field(default_factory=dict)  # after the first phase of each name
    epoch: float | None = None
    engine_step: int | None = None
    micro_batches: int | None = None  # by the trainer's count
    backwards: int | None = None  # by the engine's
    unprefetched_seconds: float = 0
    input_tokens: int = 0  # given to the passes that train, with their padding


# training: a Trainer's train_dataset. packed: the same, after packing. stream: it has positions and no row numbers.
DataKind = Literal["training", "packed", "evaluation", "dataset", "stream"]


@dataclass(kw_only=True)
class Batch:
    """Which part of the data a loader handed over. It has none of the content."""

    data: DataKind
    position: int  # the batches before it, in this pass over the data
    micro_batch: int  # those before it in its step
    rows: list[int] = field(default_factory=list)  # the first few distinct ones
    count: int = 0  # of the distinct ones
    is_exact: bool = True  # False where the loop draws ahead: the batch is then among these rows, if there are any
    is_unloaded: bool = False  # loading it raised


class Hyperparameters(NamedTuple):
    """Of one parameter group."""

    learning_rate: float | None
    weight_decay: float | None
    beta1: float | None
    beta2: float | None
    epsilon: float | None


class ResumePoint(NamedTuple):
    step: int
    learning_rate: float | None
    site: int
