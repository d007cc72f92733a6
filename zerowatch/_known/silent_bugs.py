"""Releases that give wrong results with no error, each with the condition under which a ZeRO-3 job meets it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from zerowatch._format import notes
from zerowatch._known.advice import either
from zerowatch._known.releases import Release, Releases, Versions


@dataclass
class Setup:
    """What is known of a job, from its recording or from its files."""

    config: Mapping[str, Any]  # DeepSpeed's
    accumulation: int
    has_trainer: bool
    trainer_optimizer: str | None = None  # the `optim` argument
    optimizer_class: str | None = None
    is_on_cuda: bool = False
    has_loaded: bool = False
    is_from_config: bool = False  # a model was built by from_config under zero.Init
    has_lost_buffers: bool = False
    has_uneven_weight: bool = False  # of a size that the ranks do not divide
    has_float_buffers: bool = False
    stale: dict[str, list[str]] = field(default_factory=dict)  # the window -> weights

    @classmethod
    def of(cls, engine: notes.Engine, latest: Mapping[type[notes.Note], notes.Note]) -> Setup:
        setup = cls(engine.config, engine.accumulation, has_trainer=False, optimizer_class=engine.optimizer)
        setup.is_on_cuda = engine.device.startswith("cuda")
        for note in latest.values():
            if isinstance(note, notes.Trainer):
                setup.has_trainer = True
                setup.trainer_optimizer = note.settings.get("optim")
            elif isinstance(note, notes.OptimizerLoaded):
                setup.has_loaded = True
            elif isinstance(note, notes.Partitioned):
                setup.is_from_config = any(call.endswith("from_config") for call in note.where.through)
                setup.has_loaded |= any(call.endswith("from_pretrained") for call in note.where.through)
            elif isinstance(note, notes.WeightsLoaded):
                setup.has_lost_buffers = note.how == "from_pretrained" and note.buffers > 0
            elif isinstance(note, notes.StaleGradient):
                setup.stale[note.window] = note.names
        return setup

    def get(self, dotted: str) -> Any:
        value: Any = self.config
        for key in dotted.split("."):
            value = value.get(key) if isinstance(value, Mapping) else None
        return value


@dataclass(frozen=True)
class SilentBug:
    what: str
    condition: str
    releases: Releases
    applies: Callable[[Setup], object]
    otherwise: str | None = None  # a fix without the upgrade
    severity: Literal["warning", "info"] = "warning"  # info where most jobs meet the condition, and few are harmed
    shows_in: tuple[str, ...] = ()  # the quantity, or the reference run, in which a rehearsal sees it first

    def fix(self, versions: Versions) -> str:
        return either(self.releases.upgrades(versions), self.otherwise)


def _between(library: str, first: str | None, fixed: str, *also: Release) -> Releases:
    since = (Release(library, first), *also) if first else also
    return Releases(since=since, fixed_in=(Release(library, fixed),))


def _accumulates_in_trainer(setup: Setup) -> bool:
    return setup.has_trainer and setup.accumulation > 1


def _has_replaced_optimizer(setup: Setup) -> bool:
    asked = setup.trainer_optimizer or "adam"
    return setup.optimizer_class == "DeepSpeedCPUAdam" and "adam" not in asked and not setup.get("optimizer")


def _warms_up_to_default(setup: Setup) -> bool:
    is_unset = setup.get("scheduler.type") in ("WarmupLR", "WarmupDecayLR")
    is_unset = is_unset and setup.get("scheduler.params.warmup_max_lr") is None
    return is_unset and setup.get("optimizer.params.lr") != 0.001


def _has_secondary_partitions(setup: Setup) -> bool:
    size = setup.get("zero_optimization.zero_hpz_partition_size")
    return type(size) is int and size > 1


_DIVIDED_TWICE = "gradients are divided by the accumulation twice, so their norm and clipping are off"
_ALWAYS_RUN = "run every trainable module in every pass, with its output times 0 where it is not needed"
SILENT_BUGS = (
    SilentBug(
        _DIVIDED_TWICE,
        "Trainer accumulates gradients",
        _between("transformers", "4.48.0", "4.49.0"),
        _accumulates_in_trainer,
        shows_in=("split",),
    ),
    SilentBug(
        _DIVIDED_TWICE,
        "Trainer accumulates gradients",
        _between("deepspeed", "0.18.3", "0.18.4", Release("transformers", "4.49.0")),
        _accumulates_in_trainer,
        shows_in=("split",),
    ),
    SilentBug(
        "a weight that gets no gradient in a step is stepped with its old one",
        "a weight that had a gradient has gone a step without one",
        _between("deepspeed", None, "0.20.2"),
        lambda setup: setup.stale.get("step"),
        _ALWAYS_RUN,
        shows_in=("gradient",),
    ),
    SilentBug(
        "a weight's gradient misses the step when the last micro-batch skips that weight",
        "the optimizer is offloaded, and the last micro-batch of a step has skipped a weight",
        _between("deepspeed", None, "0.20.2"),
        lambda setup: setup.stale.get("last-micro-batch"),
        _ALWAYS_RUN,
        shows_in=("gradient",),
    ),
    SilentBug(
        "from_pretrained does not load saved buffers",
        "it has reported buffers as missing",
        _between("transformers", "5.0.0", "5.6.0"),
        lambda setup: setup.has_lost_buffers,
        shows_in=("loaded",),
    ),
    SilentBug(
        "the optimizer that was asked for is replaced by CPU Adam",
        "Trainer's `optim` is no Adam, and the engine runs DeepSpeedCPUAdam",
        Releases(),
        _has_replaced_optimizer,
        "set zero_force_ds_cpu_optimizer to false",
        shows_in=("update",),
    ),
    SilentBug(
        "the first steps after a load use the weights from before it",
        "`zero_hpz_partition_size` is above 1, and partitioned weights are loaded",
        _between("deepspeed", None, "0.18.3"),
        lambda setup: setup.has_loaded and _has_secondary_partitions(setup),
        "set zero_hpz_partition_size to 1",
        shows_in=("loss", "resumed"),
    ),
    SilentBug(
        "the warm-up climbs to 0.001, and not to the optimizer's learning rate",
        "`WarmupLR` has no `warmup_max_lr`",
        _between("deepspeed", None, "0.17.2"),
        _warms_up_to_default,
        "set scheduler.params.warmup_max_lr",
    ),
    SilentBug(
        "padding is added into the first values of the next weight",
        "`stage3_use_all_reduce_for_fetch_params` is on, and the ranks do not divide a weight's size",
        _between("deepspeed", "0.15.3", "0.19.4"),
        lambda setup: setup.has_uneven_weight and setup.get("zero_optimization.stage3_use_all_reduce_for_fetch_params"),
        "turn stage3_use_all_reduce_for_fetch_params off",
        shows_in=("loss", "gradient"),
    ),
    SilentBug(
        "a race between CUDA streams can put NaN in the weights",
        "CUDA, with `overlap_comm`, which is on by default",
        _between("deepspeed", None, "0.18.8", Release("torch", "2.10")),
        lambda setup: setup.is_on_cuda and setup.get("zero_optimization.overlap_comm") is not False,
        "set overlap_comm to false",
        "info",
    ),
    SilentBug(
        "float32 buffers, such as RoPE's frequencies, are rounded, so long contexts drift",
        "bf16 or fp16",
        _between("deepspeed", None, "0.19.2"),
        lambda setup: setup.has_float_buffers and True in (setup.get("bf16.enabled"), setup.get("fp16.enabled")),
        severity="info",
    ),
    SilentBug(
        "the model's own initialisation has no effect, and torch's default stays",
        "`from_config` builds a model under `zero.Init`",
        _between("transformers", None, "5.3.0"),
        lambda setup: setup.is_from_config,
        "build the model before the training arguments, if it fits",
        "info",
        shows_in=("first",),
    ),
)


def bugs_met(setup: Setup, versions: Versions) -> Iterator[SilentBug]:
    return (bug for bug in SILENT_BUGS if bug.releases.include(versions) and bug.applies(setup))
