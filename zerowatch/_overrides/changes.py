"""Makes the changes of a search's trial, at the places where the user's own edit would take effect."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import functools
import os
import sys
import types
from collections.abc import Iterator
from typing import Any

from zerowatch._known.advice import REENTRANT, WITHOUT_INIT, ChangeKind
from zerowatch._overrides import choices
from zerowatch._overrides.trial import current, on_import, override, own_work, report

_being_built: set[int] = set()
_loads = types.SimpleNamespace(count=0, depth=0)  # of models, by transformers


def _changes(kind: ChangeKind) -> dict[str, Any]:
    return {change["name"]: change["value"] for change in current().plan.changes if change["kind"] == kind}


def _leaves_init(builder: str) -> bool:
    line = choices.own_line()
    report("choices", f"init {line}", line=line, builder=builder)
    return WITHOUT_INIT.name in _changes("call")


def _set(values: dict[str, Any], path: str, value: Any) -> None:
    key, _, rest = path.partition(".")
    if rest:
        values[key] = dict(values.get(key) or {})
        _set(values[key], rest, value)
    elif value is None:
        values.pop(key, None)
    else:
        values[key] = value


@own_work("changing a setting")
def _edit_fields(kind: ChangeKind, config: Any) -> None:
    choices.report_fields(kind, config)
    fields = {field.name: field for field in dataclasses.fields(config)}
    for path, value in _changes(kind).items():
        if field := fields.get(path.partition(".")[0]):
            _set(vars(config), path, value)
            vars(config).setdefault(field.name, choices.default_of(field))


def _watch_fields(base: Any, kind: ChangeKind) -> None:
    """A subclass derives other values from the given ones, so the change comes before its own __post_init__."""

    def post_init(original: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        if id(config) in _being_built:
            original(config, *args, **kwargs)
            return
        _edit_fields(kind, config)
        _being_built.add(id(config))
        try:
            original(config, *args, **kwargs)
        finally:
            _being_built.discard(id(config))

    def watch(subclass: Any) -> None:
        if "__post_init__" in vars(subclass):
            override(subclass, "__post_init__")(post_init)

    watch(base)
    base.__init_subclass__ = classmethod(watch)


on_import("transformers.training_args")(lambda module: _watch_fields(module.TrainingArguments, "trainer"))
on_import("peft.config")(lambda module: _watch_fields(module.PeftConfig, "peft"))


@own_work("changing DeepSpeed's configuration")
def _edit_deepspeed(config: dict[str, Any], is_as_written: bool) -> None:
    choices.report_deepspeed(config, is_as_written)
    for path, value in _changes("deepspeed").items():
        _set(config, path, value)
    accumulation = _changes("trainer").get("gradient_accumulation_steps")
    if is_as_written and accumulation and type(written := config.get("gradient_accumulation_steps")) is int:
        config["gradient_accumulation_steps"] = accumulation
        if type(config.get("train_batch_size")) is int:
            config["train_batch_size"] = config["train_batch_size"] * accumulation // written


@on_import("accelerate.utils.deepspeed")
def _written_configuration(module: Any) -> None:
    @override(module.HfDeepSpeedConfig, "set_stage_and_offload")
    def _(original: Any, reader: Any) -> None:
        _edit_deepspeed(reader.config, is_as_written=True)
        original(reader)


@on_import("accelerate.utils.dataclasses")
def _plugin(module: Any) -> None:
    @override(module.DeepSpeedPlugin, "__post_init__")
    def _(original: Any, plugin: Any) -> None:
        if stage := _changes("deepspeed").get("zero_optimization.stage"):
            os.environ["ACCELERATE_DEEPSPEED_ZERO_STAGE"] = str(stage)  # TRL reads it
        original(plugin)


@on_import("deepspeed")
def _deepspeed(deepspeed: Any) -> None:
    @override(deepspeed.DeepSpeedConfig, "_initialize_params")
    def _(original: Any, reader: Any, config: dict[str, Any]) -> None:
        edited = copy.deepcopy(config)
        _edit_deepspeed(edited, is_as_written=False)
        original(reader, edited)

    @override(deepspeed, "initialize")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        if isinstance(config := kwargs.get("config"), str) and os.path.isfile(config):
            report("config", os.path.relpath(config))
        return original(*args, **kwargs)

    @override(deepspeed.zero.Init, "__init__")
    def _(original: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        converts_a_model = bool(args) or kwargs.get("module") is not None  # as the engine itself does
        if not converts_a_model and choices.is_own_call() and not _loads.depth and _leaves_init("zero.Init"):
            kwargs["enabled"] = False
        original(context, *args, **kwargs)

    @override(deepspeed.DeepSpeedEngine, "__init__")
    def _(original: Any, engine: Any, *args: Any, **kwargs: Any) -> None:
        model = kwargs.get("model") or args[1]
        with own_work("changing the leaf modules"):
            choices.report_modules(model)
            leaves = _changes("leaf")
            for kind in {type(module) for module in model.modules() if type(module).__name__ in leaves}:
                utils = deepspeed.utils
                (utils.set_z3_leaf_modules if leaves[kind.__name__] else utils.unset_z3_leaf_modules)(model, [kind])
        original(engine, *args, **kwargs)


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    """transformers builds a model under zero.Init once it has seen a ZeRO-3 configuration.

    The user can build their own models before that, and hand a trainer its first. Any other stays as it is.
    """
    integration: Any = sys.modules["transformers.integrations.deepspeed"]
    seen = integration._hf_deepspeed_config_weak_ref
    is_own = choices.is_own_call()
    is_movable = not _loads.depth and (is_own or not _loads.count) and integration.is_deepspeed_zero3_enabled()
    is_moved = is_movable and _leaves_init("job" if is_own else "trainer")
    if is_moved:
        integration._hf_deepspeed_config_weak_ref = None
    _loads.count += 1
    _loads.depth += 1
    try:
        yield
    finally:
        _loads.depth -= 1
        if is_moved:
            integration._hf_deepspeed_config_weak_ref = seen


@on_import("transformers.modeling_utils")
def _models(module: Any) -> None:
    @override(module.PreTrainedModel, "from_pretrained")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        with _loading():
            return original(*args, **_edited_keywords(kwargs))

    @override(module.PreTrainedModel, "_from_config")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        with _loading():
            return original(*args, **kwargs)


def _edited_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
    if not choices.is_own_call():
        return keywords
    choices.report_keywords(keywords)
    for name, value in _changes("model").items():
        if name in keywords:
            _set(keywords, name, value)
    return keywords


@on_import("transformers.models.auto.auto_factory")
def _automatic_models(module: Any) -> None:
    @override(module._BaseAutoModelClass, "from_pretrained")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        """It moves some keywords into the configuration, before the model's own class sees them."""
        return original(*args, **_edited_keywords(kwargs))


@on_import("torch.utils.checkpoint")
def _checkpointing(module: Any) -> None:
    @override(module, "checkpoint")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        is_reentrant = kwargs.get("use_reentrant") is not False
        line = choices.own_line() if choices.is_own_call() else None
        report("choices", f"checkpoint {line}", is_reentrant=is_reentrant, line=line)
        if REENTRANT in (calls := _changes("call")):
            kwargs["use_reentrant"] = calls[REENTRANT]
        return original(*args, **kwargs)


def _watch_method(name: str, module: Any) -> None:
    owner, method = name.partition(":")[2].split(".")

    @override(getattr(module, owner, None), method)
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        report("entered", name)
        return original(*args, **kwargs)


def watch_methods() -> None:
    for name in current().plan.methods:
        on_import(name.partition(":")[0])(functools.partial(_watch_method, name))
