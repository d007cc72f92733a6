"""Every kind of note, declared once for the writer and the reader.

A field with a default may be absent from a file, so one that is added later must have a default. `site` is the number
of a row in the table of sites, and `engine` that of an engine in its process.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from zerowatch._format import parts
from zerowatch._format.record import ALWAYS_WRITTEN, NEVER_WRITTEN, Line
from zerowatch._format.text import CheckpointName, Code, Config, Key, Metric, Private, Problem, SavedFile, Setting

# How a probe's problem begins. What follows is an exception's message.
NO_HOOK_POINT = "no hook point: "
PROBE_RAISED = "it raised "
Share = Literal["models", "names", "patterns", "history", "pins", "ending"]  # of the journal
CheckpointAction = Literal["save", "load"]
# What a step had: it was skipped; no label counted; the loss and the norm were 0; the norm alone; the learning rate.
StreakKind = Literal["skipped", "masked", "zero-loss", "zero-norm", "zero-rate"]
# equal-rewards: no group's rewards differ. constant-reward: those of one function do not.
DoubtKind = Literal["equal-rewards", "constant-reward", "cut-off", "kl", "margin", "evaluation-loss"]
OriginKind = Literal["model", "peft", "data", "source"]
Precision = Literal["float32", "bfloat16", "float16", "autocast"]
Table = Literal["calls", "models", "sites"]
Use = Literal["write", "read", "gradient", "dimensions", "shape", "size"]


@dataclass(kw_only=True)
class Note(Line):
    """The recorder fills these in."""

    number: int = field(default=0, metadata=NEVER_WRITTEN)  # it stands before the JSON
    event: int = field(default=0, metadata=ALWAYS_WRITTEN)  # the events so far
    step: int = field(default=0, metadata=ALWAYS_WRITTEN)
    time: float = field(default=0, metadata=ALWAYS_WRITTEN)


@dataclass(kw_only=True)
class SitedNote(Note):
    site: int


# The recording itself


@dataclass(kw_only=True)
class Chapter(Note, parts.StepSummary):
    """It closes a step, or a part of a long one."""

    KIND = "chapter"
    id: int
    events: list[int]  # [first, end]
    outline: int | None
    lanes: dict[Code, list[int]]  # lane -> [entries before it, entries after it, running hash]
    phases: list[int]  # open at its start
    next_phases: list[int]
    next_step: int


@dataclass(kw_only=True)
class Probe(Note):
    KIND = "probe"
    name: Code
    problem: Problem | None


@dataclass(kw_only=True)
class Versions(Note):
    KIND = "versions"
    versions: dict[Code, Code]


@dataclass(kw_only=True)
class ShareFull(Note):
    KIND = "share-full"
    share: Share


@dataclass(kw_only=True)
class TableFull(Note):
    KIND = "table-full"
    table: Table


@dataclass(kw_only=True)
class Impaired(Note):
    KIND = "impaired"
    reason: Problem


@dataclass(kw_only=True)
class Removed(Note):
    """In a bundle, in the place of a note whose kind is not declared."""

    KIND = "removed"


# DeepSpeed


@dataclass(kw_only=True)
class Build(SitedNote):
    """An engine is about to be built."""

    KIND = "build"
    parameters: int  # a row of that table
    class_: Code
    is_model_parallel: bool  # then ranks may rightly hold different parameters
    group_sizes: list[int]  # of the optimizer that it was given
    outside_model: list[list[int] | None]  # the shapes of the first few of the optimizer's parameters that it lacks
    whole_bytes: int = 0  # of the weights that zero.Init had not partitioned
    is_stage_3: bool = False


@dataclass(kw_only=True)
class GroupsDropped(SitedNote):
    """Building the engine took parameter groups out of the optimizer."""

    KIND = "groups-dropped"
    before: list[int]  # their sizes
    after: int


@dataclass(kw_only=True)
class Engine(SitedNote):
    KIND = "engine"
    engine: int
    model: int
    stage: int
    trains: bool
    accumulation: int
    micro_batch: int
    world: int
    device: Code
    device_name: Code | None
    config: Config
    leaves: list[int] = field(default_factory=list)  # modules that are gathered whole, with their children
    optimizer: Code | None = None  # the class inside DeepSpeed's wrapper


@dataclass(kw_only=True)
class Destroy(Note):
    KIND = "destroy"
    engine: int


@dataclass(kw_only=True)
class Register(SitedNote):
    """An engine has registered its hooks, which gives every module a new id."""

    KIND = "register"
    engine: int
    first: int
    ids: parts.Ranges
    open_traces: list[parts.OpenTrace]

    @property
    def broken_traces(self) -> list[parts.OpenTrace]:
        return [trace for trace in self.open_traces if trace.renumbered]


@dataclass(kw_only=True)
class HooksRemoved(SitedNote):
    KIND = "hooks-removed"
    engine: int


@dataclass(kw_only=True)
class Trace(SitedNote):
    """A coordinator has changed its mode."""

    KIND = "trace"
    engine: int
    coordinator: Code
    mode: Code
    by: Code  # DeepSpeed's function
    length: int
    # Where the trace was dropped:
    expected: int | None = None  # the module that should have run
    began: parts.PassStart | None = None
    registrations: int = 0  # since then
    grad: bool | None = None
    phases: list[Code] = field(default_factory=list)


@dataclass(kw_only=True)
class TraceUnreadable(Note):
    """A trace that is about to be closed no longer matches its modules' ids."""

    KIND = "trace-unreadable"
    engine: int
    lost: int
    modules: list[int]


@dataclass(kw_only=True)
class Inputs(SitedNote):
    KIND = "inputs"
    engine: int
    tensors: list[parts.NamedTensor]


@dataclass(kw_only=True)
class Gather(SitedNote):
    KIND = "gather"
    parameters: parts.Ranges
    modifier_rank: int | None
    held: list[parts.HeldParameter] = field(default_factory=list)  # only if one of its weights is in use


@dataclass(kw_only=True)
class LateParameters(SitedNote):
    KIND = "late-parameters"
    engine: int
    count: int
    parameters: list[Code]
    modules: list[Code]


@dataclass(kw_only=True)
class LateModules(SitedNote):
    """These have no parameters."""

    KIND = "late-modules"
    engine: int
    modules: list[Code]


@dataclass(kw_only=True)
class TrainableChanged(Note):
    """`requires_grad` is no longer what it was when the engine was built."""

    KIND = "trainable-changed"
    engine: int
    unfrozen: list[Code]
    frozen: list[Code]


@dataclass(kw_only=True)
class ExternalParameter(SitedNote):
    """A module's forward has read another's weight, which DeepSpeed gathers for it from now on."""

    KIND = "external-parameter"
    module: int
    parameter: int


@dataclass(kw_only=True)
class OpaqueOutput(Note):
    """A module has returned tensors of the graph inside an object in which DeepSpeed does not look."""

    KIND = "opaque-output"
    module: int
    class_: Code


@dataclass(kw_only=True)
class Checkpoint(SitedNote):
    KIND = "checkpoint"
    action: CheckpointAction
    folder: int = 0  # equal on ranks that were given the same one
    tag: CheckpointName | None
    world: int
    failed: bool
    files: list[parts.CheckpointFile] = field(default_factory=list)  # this rank's own
    missing: list[CheckpointName] = field(default_factory=list)
    # After a failed load:
    saved_ranks: int | None = None
    other_tags: list[CheckpointName] = field(default_factory=list)
    difference: parts.StateDifference | None = None  # of the trainable weights
    # After a load that returned without loading anything:
    is_nothing_loaded: bool = False
    holds_shards: bool = False  # the folder that was given is itself a tag's


@dataclass(kw_only=True)
class OptimizerLoaded(SitedNote):
    KIND = "optimizer-loaded"
    index: int  # the loads before it
    optimizer_steps: int  # by this rank's shard


# Learning


@dataclass(kw_only=True)
class StepNote(SitedNote):
    """On a GPU it is written a little after the step that it is about. Its site is that of the backward call."""

    engine: int
    at_step: int
    batch: parts.Batch | None = None  # the one that it bears on most

    @property
    def batch_step(self) -> int:
        return self.at_step


@dataclass(kw_only=True)
class NotFinite(StepNote):
    KIND = "not-finite"
    where: Literal["input", "forward", "backward"]  # the earliest that this rank saw
    input: Key | None
    tokens: int | None  # of the micro-batch
    is_fp16: bool
    is_skipped: bool
    is_applied: bool  # gradients that were not finite reached the weights
    checkpoint: parts.SavedState | None  # the last one before it
    parameters: parts.Ranges = field(default_factory=list)  # whose reduced gradient is not finite on this rank
    # In deep mode:
    output: parts.FirstBadOutput | None = None
    first_parameter: int | None = None  # whose gradient was not finite before it was reduced


@dataclass(kw_only=True)
class Streak(StepNote):
    """Steps in a row, from `at_step` on."""

    KIND = "streak"
    what: StreakKind
    length: int
    is_from_start: bool
    has_generated: bool
    is_loss_finite: bool
    loss_scale: float | None
    may_be_unrewarded: bool = False  # it is still short enough for RL, and the loss is no plain cross-entropy

    @property
    def batch_step(self) -> int:
        return self.at_step + self.length - 1


@dataclass(kw_only=True)
class Spike(StepNote):
    KIND = "spike"
    loss: float
    usual_loss: float
    grad_norm: float
    usual_norm: float
    is_in_loss: bool
    is_in_norm: bool
    is_severe: bool  # it is in both, or far above every earlier step
    batch_hash: int | None


@dataclass(kw_only=True)
class Rise(StepNote):
    """The loss and the gradient norm have left their first values behind, from `at_step` on."""

    KIND = "rise"
    first_loss: float
    loss: float
    first_norm: float
    grad_norm: float
    learning_rate: float | None


@dataclass(kw_only=True)
class Rows(Note, parts.Batch):
    """A batch is taken up. These have a ring of their own."""

    KIND = "rows"


@dataclass(kw_only=True)
class Logged(Note):
    """What a trainer has logged, on the first rank. These have a ring of their own."""

    KIND = "logged"
    values: dict[Metric, float]


@dataclass(kw_only=True)
class Doubt(SitedNote):
    """Every log of a trainer since some step has shown this. A later note replaces an earlier one."""

    KIND = "doubt"
    what: DoubtKind
    since_step: int
    names: list[Metric] = field(default_factory=list)  # of reward functions, or of the logged number
    value: float | None = None
    is_lasting: bool = False
    has_ended: bool = False


@dataclass(kw_only=True)
class Updates(SitedNote):
    """What an engine did in its first few updates, since it was built or resumed. Each list has an entry for each."""

    KIND = "updates"
    engine: int
    accumulation: int
    backwards: list[int]
    backward_site: int  # 0 unless all came from one line
    loss_divisor: float | None  # if the loss's last operation was a division by a constant, and the engine divided too
    clipping: float
    precision: Precision
    groups: list[parts.Hyperparameters]  # the first few, at the first update
    rates: list[float | None]
    schedule_steps: list[int | None]  # by the scheduler's own count
    is_engines_schedule: bool
    has_trainer: bool
    resumed: parts.ResumePoint | None = None


@dataclass(kw_only=True)
class ClipCall(SitedNote):
    """The script has asked accelerate to clip the gradients."""

    KIND = "clip-call"
    max_norm: float


@dataclass(kw_only=True)
class Buffers(SitedNote):
    """A hash of each buffer of a model, before its first pass."""

    KIND = "buffers"
    engine: int
    hashes: dict[Code, int]
    is_model_parallel: bool


@dataclass(kw_only=True)
class Origin(Note):
    """Where a part of the job came from. For source, each file's path with its hash, and `commit`."""

    KIND = "origin"
    part: OriginKind
    facts: dict[Private, Private]


@dataclass(kw_only=True)
class Batches(SitedNote):
    """What an engine was given in its first steps."""

    KIND = "batches"
    engine: int
    steps: int
    digest: int
    distinct: int
    is_model_parallel: bool  # then ranks may rightly share their batches


@dataclass(kw_only=True)
class Untrained(SitedNote):
    engine: int
    steps: int  # that the engine has taken in this process
    groups: list[parts.UntrainedWeights]


@dataclass(kw_only=True)
class NoGradient(Untrained):
    """Weights of the optimizer for which no gradient has come so far. A later note replaces an earlier one."""

    KIND = "no-gradient"


@dataclass(kw_only=True)
class UnusedGradient(Untrained):
    """Weights with a gradient that the optimizer does not get."""

    KIND = "unused-gradient"


@dataclass(kw_only=True)
class StaleGradient(SitedNote):
    """This DeepSpeed keeps a weight's old gradient until a new one comes, and none has come."""

    KIND = "stale-gradient"
    engine: int
    window: Literal["step", "last-micro-batch"]
    names: list[Code]


@dataclass(kw_only=True)
class WeightsLoaded(SitedNote):
    """A load has left some of a model's tensors as they were."""

    KIND = "weights-loaded"
    how: Literal["from_pretrained", "load_state_dict"]
    class_: Code
    missing: list[Code]  # the first few
    count: int
    share: float  # of the model's elements; with from_pretrained, without a task's head
    unexpected: int  # keys in the file that the model lacks
    mismatched: int  # of the missing, those that the file has in another shape
    buffers: int
    prefix_to_add: Code = ""  # would make the file's keys match
    prefix_to_strip: Key = ""


@dataclass(kw_only=True)
class Adapter(SitedNote):
    """PEFT adds an adapter to a model."""

    KIND = "adapter"


@dataclass(kw_only=True)
class EmptyMerge(SitedNote):
    """An adapter was merged into placeholders."""

    KIND = "empty-merge"
    modules: list[Code]  # the first few
    count: int


# Memory and time


@dataclass(kw_only=True)
class States(Note):
    KIND = "states"
    ledger: parts.Ledger


@dataclass(kw_only=True)
class Peak(Note):
    KIND = "peak"
    part: Code  # of a step
    pool: parts.Pool
    size: int
    is_exact: bool  # it raised the process's own peak; otherwise it is the most that was seen at the part's end


@dataclass(kw_only=True)
class Growth(SitedNote):
    """Memory grows steadily, and will run out. Its site is the last call before the part in which it does."""

    KIND = "growth"
    pool: parts.Pool
    since_step: int
    per_step: int
    room: int
    part: Code | None  # of a step; `passes` for forward, backward and optimizer together
    next_site: int


@dataclass(kw_only=True)
class LargestBatch(SitedNote):
    KIND = "largest-batch"
    shape: list[int]
    before: list[int]  # the largest until then


@dataclass(kw_only=True)
class Pretrained(SitedNote):
    """`from_pretrained` has returned a model."""

    KIND = "pretrained"
    class_: Code
    whole_bytes: int  # of the weights that are not partitioned


@dataclass(kw_only=True)
class DataStart(SitedNote):
    KIND = "data-start"
    workers: int | None


# Weights outside an engine


@dataclass(kw_only=True)
class Partitioned(Note):
    KIND = "partitioned"
    first: int  # DeepSpeed's id of the first weight that this line built
    where: parts.CallSite


@dataclass(kw_only=True)
class Copy(SitedNote):
    KIND = "copy"
    parameter: int


@dataclass(kw_only=True)
class PlaceholderUse(SitedNote):
    """An operation was given the empty stand-in of a partitioned weight."""

    KIND = "placeholder-use"
    use: Use
    operation: Code
    parameters: list[int]  # the first few
    count: int
    full_shape: list[int]  # of the first
    has_raised: bool = False


@dataclass(kw_only=True)
class EmptySave(SitedNote):
    KIND = "empty-save"
    how: Code
    path: SavedFile | None
    empty: int
    tensors: int
    names: list[Key]
    beside_main: bool = False  # the main process writes the same file, with the real weights
    has_raised: bool = False
    is_forestalled: bool = False  # noted before the call, so that ZEROWATCH_STRICT stops the job in time


# Deep mode


@dataclass(kw_only=True)
class Write(SitedNote):
    KIND = "write"
    parameters: list[int]
    count: int
    modifier_rank: int | None


@dataclass(kw_only=True)
class Disagreement(Note):
    KIND = "disagreement"
    what: Literal["devices", "dtypes"]
    module: int
    class_: Code
    tensors: list[parts.NamedTensor]


# torch, accelerate, transformers and W&B


@dataclass(kw_only=True)
class DefaultGroup(Note):
    KIND = "default-group"
    exists: bool


@dataclass(kw_only=True)
class NewGroup(SitedNote):
    KIND = "new-group"
    index: int  # the calls before it
    ranks: parts.Ranges | None


@dataclass(kw_only=True)
class GroupMade(Note):
    """That call has returned."""

    KIND = "group-made"
    index: int


@dataclass(kw_only=True)
class DataEnd(Note):
    KIND = "data-end"
    batches: int | None


@dataclass(kw_only=True)
class Setup(SitedNote):
    configured_stage: int | None
    world: int


@dataclass(kw_only=True)
class Accelerator(Setup):
    KIND = "accelerator"
    runs: Code  # its distributed type
    accumulation: int | None = None  # if the call gave one


@dataclass(kw_only=True)
class TrainCall(Setup):
    KIND = "train-call"


@dataclass(kw_only=True)
class Trainer(Setup):
    KIND = "trainer"
    class_: Code | None
    batches_per_epoch: int | None
    accumulation: int
    batch_size: int
    max_steps: int
    epochs: int
    checkpointing: bool
    wrapper: Code | None  # the class around the model
    steps_at_epoch_end: bool
    has_engine: bool
    accelerate_sets_boundary: bool | None
    settings: dict[Code, Setting] = field(default_factory=dict)  # its arguments' numbers, switches and choices


@dataclass(kw_only=True)
class OpenWindow(Note):
    """Trainer has ended a step that the engine has not taken."""

    KIND = "open-window"
    engine: int
    engine_step: int
    backwards: int
    micro_batches: int
    accumulation: int
    epoch: float | None


@dataclass(kw_only=True)
class Role(Note):
    KIND = "role"
    model: int
    role: Code


@dataclass(kw_only=True)
class Generate(Note, parts.Generation):
    KIND = "generate"


@dataclass(kw_only=True)
class Wandb(Note):
    KIND = "wandb"
    id: Private
    project: Private | None
    entity: Private | None


# Stalls and endings


@dataclass(kw_only=True)
class Memory(Note, parts.MemorySample):
    KIND = "memory"


@dataclass(kw_only=True)
class Stall(Note):
    KIND = "stall"
    idle: float
    threads: list[parts.ThreadStack]  # the main thread first


@dataclass(kw_only=True)
class Pause(Stall):
    """Long before it counts as a stall. It has a small file of its own, which is enough to prove a deadlock."""

    KIND = "pause"
    lanes: dict[Code, parts.LanePosition]
    is_asynchronous: bool = False  # its host can run ahead of a collective
    has_left: bool = False  # it is ending, or is destroying the default group

    def token(self, folder: str) -> str:
        """Tells it from every other pause of any job. `folder` is the name of its process's."""
        return f"{folder}@{self.time}"


@dataclass(kw_only=True)
class GuardStop(Note):
    KIND = "guard-stop"


@dataclass(kw_only=True)
class Resumed(Note):
    KIND = "resumed"
    idle: float


@dataclass(kw_only=True)
class Error(Note, parts.ErrorSummary):
    KIND = "exception"
    site: parts.CallSite
    earlier: list[parts.ErrorSummary]  # those that it was raised from, or while handling
    through: Code | None  # the function that it passed out of; None if it ended the process
    first_seen: int | None  # the number of the note from where it first passed a probe
    model: parts.ModelSurvey | None
    held: list[parts.HeldParameter]
    gathered: dict[Code, int]  # bytes of whole weights, by the reason
    phases: list[int]
    in_module_call: bool
    generation: parts.Generation | None
    engines: list[parts.EngineProgress]
    memory: parts.MemoryUse
    inputs: list[parts.InputHistory] = field(default_factory=list)  # of the latest forward of an engine
    config: Config | None = None  # that DeepSpeed was reading
    ledger: parts.Ledger | None = None
    missing_attribute: parts.MissingAttribute | None = None
    state_difference: parts.StateDifference | None = None  # if it came out of load_state_dict
    batch: parts.Batch | None = None  # that was being loaded, or was in use
    loop_rows: list[int] = field(default_factory=list)  # of those, the ones that a loop of the user's had got to


@dataclass(kw_only=True)
class PrintedError(Error):
    """Something caught it, and printed its traceback."""

    KIND = "printed-exception"


@dataclass(kw_only=True)
class EndedBy(Note):
    KIND = "ended-by"
    exception: int  # the number of its note
    what: Literal["process", "cell"]


@dataclass(kw_only=True)
class StrictStop(Note):
    KIND = "strict-stop"
    cause: Code


@dataclass(kw_only=True)
class Exit(Note):
    KIND = "exit"
    code: int


# A launcher's


@dataclass(kw_only=True)
class ChildNote(Note):
    pid: int
    rank: int


@dataclass(kw_only=True)
class ChildStart(ChildNote):
    KIND = "child-start"


@dataclass(kw_only=True)
class ChildSignal(ChildNote):
    KIND = "child-signal"
    signal: int


@dataclass(kw_only=True)
class ChildEnd(ChildNote):
    KIND = "child-end"
    code: int
    memory: parts.MemorySample | None = None  # of the host, just afterwards
