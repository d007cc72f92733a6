"""Makes the changes of a search's trial, at the places where the user's own edit would take effect."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import os
import sys
from collections.abc import Iterator
from typing import Any

from zerowatch._known.advice import REENTRANT, WITHOUT_INIT, WITHOUT_INIT_FLAG, Change, ChangeKind
from zerowatch._overrides import choices
from zerowatch._overrides.trial import current, on_import, override, own_work, report

_being_built: set[int] = set()


def _changes(kind: ChangeKind) -> dict[str, Any]:
    return {change["name"]: change["value"] for change in current().plan.changes if change["kind"] == kind}


def _has(change: Change) -> bool:
    return change.name in _changes(change.kind)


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
        if not hasattr(plugin.hf_ds_config, "trainer_config_process"):  # Trainer's own `deepspeed` has no such flag
            report("choices", "plugin")
        if _has(WITHOUT_INIT_FLAG):
            plugin.zero3_init_flag = False
        if stage := _changes("deepspeed").get("zero_optimization.stage"):
            os.environ["ACCELERATE_DEEPSPEED_ZERO_STAGE"] = str(stage)
        original(plugin)


@on_import("deepspeed")
def _deepspeed(deepspeed: Any) -> None:
    @override(deepspeed.DeepSpeedConfig, "_initialize_params")
    def _(original: Any, reader: Any, config: dict[str, Any]) -> None:
        edited = copy.deepcopy(config)
        _edit_deepspeed(edited, is_as_written=False)
        original(reader, edited)

    @override(deepspeed.DeepSpeedConfig, "__init__")
    def _(original: Any, reader: Any, config: Any, *args: Any, **kwargs: Any) -> None:
        if isinstance(config, str) and os.path.isfile(config):
            report("config", os.path.relpath(config))
        original(reader, config, *args, **kwargs)

    @override(deepspeed.zero.Init, "__init__")
    def _(original: Any, context: Any, *args: Any, **kwargs: Any) -> None:
        converts_a_model = bool(args) or kwargs.get("module") is not None  # as the engine itself does
        if not converts_a_model:
            report("choices", "init", line=choices.own_line())
            kwargs |= {"enabled": False} if _has(WITHOUT_INIT) else {}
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
def _as_if_before_the_arguments() -> Iterator[None]:
    """transformers builds a model under zero.Init once it has seen a ZeRO-3 configuration."""
    integration: Any = sys.modules["transformers.integrations.deepspeed"]
    seen = integration._hf_deepspeed_config_weak_ref
    if not _has(WITHOUT_INIT):
        yield
        return
    integration._hf_deepspeed_config_weak_ref = None
    try:
        yield
    finally:
        integration._hf_deepspeed_config_weak_ref = seen


@on_import("transformers.modeling_utils")
def _models(module: Any) -> None:
    @override(module.PreTrainedModel, "from_pretrained")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        with _as_if_before_the_arguments():
            return original(*args, **_edited_keywords(kwargs))

    @override(module.PreTrainedModel, "_from_config")
    def _(original: Any, *args: Any, **kwargs: Any) -> Any:
        with _as_if_before_the_arguments():
            return original(*args, **kwargs)


def _edited_keywords(keywords: dict[str, Any]) -> dict[str, Any]:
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
        report("choices", "checkpoint", is_reentrant=is_reentrant, line=choices.own_line())
        if REENTRANT in (calls := _changes("call")):
            kwargs["use_reentrant"] = calls[REENTRANT]
        return original(*args, **kwargs)
