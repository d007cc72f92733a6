"""What a transformers or TRL trainer is doing, and what it believes about steps and batches."""

from __future__ import annotations

import enum
import inspect
import itertools
import sys
import weakref
from collections.abc import Callable
from typing import Any

from zerowatch._console import say
from zerowatch._format import layout, notes
from zerowatch._format.layout import PhaseName
from zerowatch._format.parts import DataKind
from zerowatch._interruptions import tolerating
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.integrations import accelerate
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.doubts import Doubts
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.tensors import is_module

# Looked for on each trainer's own class, so TRL's trainers and their subclasses need no list.
_PHASE_OF_METHOD: dict[str, PhaseName] = {
    "_evaluate": "evaluate",  # it calls `evaluate`, which a class of the script's may replace altogether
    "evaluate": "evaluate",
    "predict": "evaluate",
    "save_model": "save",
    "_save_checkpoint": "save",
    "_calculate_rewards": "reward",
    "_move_model_to_vllm": "weight-sync",
}
_ROLE_OF_ATTRIBUTE = {
    "ref_model": "reference",
    "ref_policy": "reference",
    "reward_model": "reward",
    "reward_funcs": "reward",
    "teacher_model": "teacher",
    "model": "policy",
}
_MOST_LOGGED = 128
_SAMPLINGS = ("random", "sequential", "group_by_length", "batch_rebalance")


def _length(loader: Any) -> int | None:
    with tolerating(Exception):  # a stream has none
        return len(loader)
    return None


def _is_pickled_by_value(owner: type) -> bool:
    """dill would copy a wrapper with such a class, and `datasets` would then compute another fingerprint."""
    return owner.__module__ in ("__main__", "__mp_main__") or "<locals>" in owner.__qualname__


def _configured_stage(args: Any) -> int | None:
    config = getattr(getattr(args, "hf_deepspeed_config", None), "config", None)
    return accelerate.configured_stage(getattr(args, "deepspeed_plugin", None), config)


def _settings(args: Any) -> dict[str, Any]:
    """Free text stays out: it can name a path, an account or a prompt."""
    settings: dict[str, Any] = {}
    for name, value in vars(args).items():
        if name.startswith("_") or name == "local_rank":
            continue
        if isinstance(value, enum.Enum) and type(value.value) is str:
            settings[name] = value.value
        elif type(value) in (bool, int, float) or (name == "train_sampling_strategy" and value in _SAMPLINGS):
            settings[name] = value
    return settings


class TrainerCalls:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._trainer: weakref.ref[Any] | None = None  # while its `train` runs
        self._batches: int | None = None
        self._accumulation = 1
        self._micro_batches = 0  # since the trainer's last step
        self._doubts: Doubts | None = None

    def enter_phase(self, name: PhaseName) -> Finish:
        return self._context.phases.enter(name)

    def count_batches(self, /, *args: Any, **kwargs: Any) -> None:
        """transformers 4.49 does not hand the loader to its callbacks."""
        loader = args[2] if len(args) > 2 else kwargs.get("dataloader")
        self._batches = _length(loader)
        self._learn_data(loader)

    def _learn_data(self, loader: Any) -> None:
        trainer = self._trainer() if self._trainer else None
        dataset = getattr(loader, "dataset", None)
        if trainer is None or dataset is None:
            return
        data: DataKind = "packed" if vars(trainer.args).get("packing") is True else "training"
        if _length(dataset) != _length(vars(trainer).get("train_dataset")):  # its class has a loader of its own
            data = "dataset"
        self._context.loop.trainer_data = id(dataset), data

    def learn_phases(self, trainer: Any, /, *_: Any, **__: Any) -> None:
        for owner in type(trainer).__mro__:
            if _is_pickled_by_value(owner):
                continue
            for method, phase in _PHASE_OF_METHOD.items():
                function = vars(owner).get(method)
                if inspect.isfunction(function) and not inspect.iscoroutinefunction(function):
                    probe.wrap(owner, method, _phase(phase))

    def train(self, trainer: Any, /, *_: Any, **__: Any) -> Finish:
        self.learn_phases(trainer)
        context = self._context
        site = context.sites.here()
        # Before the engine is built: a trainer that is wrong about its world may not get as far as on_train_begin.
        note = notes.TrainCall(
            site=site, world=trainer.args.world_size, configured_stage=_configured_stage(trainer.args)
        )
        context.recorder.note(note, pin=site)
        events.train_called.emit(trainer)
        leave = context.phases.enter("train", site=site)
        self._trainer = weakref.ref(trainer)

        def finish(error: BaseException | None) -> None:
            self._trainer = None
            context.loop.has_trainer = False
            context.loop.trainer_data = None
            leave(error)

        return finish

    def _note_roles(self, trainer: Any) -> None:
        context = self._context
        has_reward = "reward_funcs" in vars(trainer) or "ref_model" in vars(trainer)
        for attribute, role in _ROLE_OF_ATTRIBUTE.items():
            value = vars(trainer).get(attribute)
            for candidate in filter(is_module, value if isinstance(value, list) else [value]):
                engine = context.engines.by_engine.get(candidate)
                if engine or (role == "policy" and has_reward):
                    model = engine.model if engine else context.models.adopt(candidate).number
                    context.recorder.note(notes.Role(model=model, role=role), pin=model)

    def _on_train_begin(self, handler: Any, args: Any, state: Any) -> None:
        context = self._context
        trainer = self._trainer() if self._trainer else None
        if trainer is not None:
            self._note_roles(trainer)
        note = notes.Trainer(
            class_=None if trainer is None else type(trainer).__name__,
            site=context.sites.here(),
            batches_per_epoch=_length(handler.train_dataloader) or self._batches,
            accumulation=args.gradient_accumulation_steps,
            batch_size=args.per_device_train_batch_size,
            max_steps=state.max_steps,
            epochs=state.num_train_epochs,
            world=args.world_size,
            checkpointing=bool(getattr(args, "gradient_checkpointing", False)),
            configured_stage=_configured_stage(args),
            wrapper=None if trainer is None else type(trainer.model_wrapped).__name__,
            # Older ones carry a short window over into the next epoch, as DeepSpeed does.
            steps_at_epoch_end=hasattr(sys.modules["transformers.trainer"].Trainer, "get_batch_samples"),
            has_engine=bool(context.engines.by_engine.items()),
            accelerate_sets_boundary=accelerate.sets_window_boundary(),
            settings=_settings(args),
        )
        self._accumulation = note.accumulation
        self._micro_batches = 0
        context.loop.has_trainer = True
        context.footprint.last_step = state.max_steps
        context.recorder.set_step(state.global_step)
        self._learn_data(handler.train_dataloader)
        self._doubts = Doubts(context.recorder, note.site)
        context.note_versions()
        if not note.has_engine and context.rank == 0:
            say(
                "this trainer runs without DeepSpeed: recording trainer facts, collectives and exceptions, but no "
                "module traces"
            )
        context.recorder.note(note, pin=(note.site, state.global_step))

    def _on_step_end(self, state: Any) -> None:
        recorder = self._context.recorder
        window = self._micro_batches + 1
        self._micro_batches = 0
        self._context.batches.end_trainer_step()
        recorder.summary.epoch = state.epoch
        recorder.summary.micro_batches = window
        recorder.set_step(state.global_step)
        for _, engine in self._context.engines.by_engine.items():
            if engine.backwards:
                note = notes.OpenWindow(
                    engine=engine.number,
                    engine_step=engine.steps,
                    backwards=engine.backwards,
                    micro_batches=window,
                    accumulation=self._accumulation,
                    epoch=state.epoch,
                )
                recorder.note(note, pin=(engine.number, window))

    def _on_log(self, logs: Any) -> None:
        """They are gathered from all ranks, so one rank's copy is enough."""
        context = self._context
        if context.rank or type(logs) is not dict:
            return
        # By type, because reading a tensor would wait for its device.
        numbers = ((name, value) for name, value in logs.items() if issubclass(type(value), int | float))
        values = {str(name)[:200]: float(value) for name, value in itertools.islice(numbers, _MOST_LOGGED)}
        context.recorder.note_aside(layout.LOGGED_FILE, notes.Logged(values=values))
        self._doubts = self._doubts or Doubts(context.recorder, context.sites.here())
        self._doubts.add(values)

    def on_event(
        self, handler: Any, event: str, args: Any, state: Any, /, *_: Any, logs: Any = None, **__: Any
    ) -> None:
        loop = self._context.loop
        self._context.recorder.progress += 1
        loop.on_event(event)
        if event == "on_train_begin":
            self._on_train_begin(handler, args, state)
        elif event == "on_log":
            self._on_log(logs)
        elif not loop.has_trainer:
            return
        elif event == "on_epoch_begin":
            self._context.batches.begin_trainer_epoch()
        elif event in ("on_step_begin", "on_substep_end"):
            self._micro_batches += event == "on_substep_end"
            self._context.batches.begin_trainer_micro_batch(self._accumulation)
        elif event == "on_step_end":
            self._on_step_end(state)
        elif event == "on_train_end":
            loop.has_trainer = False


probe = Probe("trainer", TrainerCalls)


def _phase(name: PhaseName) -> Callable[..., Finish]:
    return lambda calls, /, *_, **__: calls.enter_phase(name)


@probe.on_import("transformers.trainer_callback")
def _attach_events(module: Any) -> None:
    probe.wrap(module.CallbackHandler, "call_event", TrainerCalls.on_event)


@probe.on_import("transformers.trainer")
def _attach_trainer(module: Any) -> None:
    probe.wrap(module.Trainer, "__init__", TrainerCalls.learn_phases)
    probe.wrap(module.Trainer, "train", TrainerCalls.train, wakes="trainer")
    if hasattr(module.Trainer, "set_initial_training_values"):
        probe.wrap(module.Trainer, "set_initial_training_values", TrainerCalls.count_batches)
