"""Tells a search what the job has set otherwise than by default, and to what each could be changed."""

from __future__ import annotations

import dataclasses
import enum
import json
import sys
import traceback
from collections import Counter
from collections.abc import Iterator
from typing import Any

from zerowatch._overrides import engine, models, trainer
from zerowatch._overrides.trial import report
from zerowatch._record.tracking.sites import library_of

_SCALARS = (bool, int, float, str)
_PLUMBING = ("contextlib", "torch.", "deepspeed.", "transformers.modeling_utils", "transformers.models.auto.")


def _outer_frames() -> Iterator[tuple[Any, str | None]]:
    """Each with its library, or None if it is the job's own. zerowatch's are left out."""
    for frame, _ in traceback.walk_stack(sys._getframe()):
        library = library_of(frame)
        if not (library or "").startswith("zerowatch"):
            yield frame, library


def own_line() -> str | None:
    """The innermost line of the job's own code."""
    own = (frame for frame, library in _outer_frames() if library is None)
    return next((f"{frame.f_code.co_filename}:{frame.f_lineno}" for frame in own), None)


def is_own_call() -> bool:
    """Whether the job's code makes the call at hand itself, so that the user can edit it."""
    for frame, library in _outer_frames():
        if not str(frame.f_globals.get("__name__")).startswith(_PLUMBING):
            return library is None
    return False


def _plain(value: Any) -> Any:
    return value.value if isinstance(value, enum.Enum) else value


def _instead_of(value: Any, default: Any) -> Any:
    """None leaves it out. A switch is turned, because a default of None may mean on."""
    if type(value) is bool:
        return not value
    return default if isinstance(default, _SCALARS) else None


def default_of(field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return field.default_factory()
    return None if field.default is dataclasses.MISSING else field.default


def report_fields(kind: str, config: Any) -> None:
    others = {}
    for field in dataclasses.fields(config):
        value = _plain(getattr(config, field.name, None))
        default = _plain(default_of(field))
        is_its_own = field.init and not field.name.startswith("_") and field.name not in trainer.SET_HERE
        if is_its_own and value != default and (value or default or type(value) is bool):
            others[field.name] = _instead_of(value, default)
    switches = [name for name, value in vars(config).items() if value is True]
    report("choices", kind, others=others, switches=switches, owner=type(config).__name__, line=own_line())


def report_keywords(keywords: dict[str, Any]) -> None:
    others = {name: _instead_of(value, None) for name, value in keywords.items() if value is not None}
    own = {
        name: other
        for name, other in others.items()
        if name not in models.SET_HERE and "flash" not in str(keywords[name]) and not name.startswith("_")
    }
    report("choices", "model", others=own, owner="from_pretrained", line=own_line())


def _zero_defaults() -> dict[str, Any]:
    fields = getattr(sys.modules["deepspeed.runtime.zero.config"].DeepSpeedZeroConfig, "model_fields", {})  # from 0.15
    return {key: _plain(field.default) for name, field in fields.items() for key in (name, field.alias)}


def _deepspeed_settings(section: dict[str, Any], defaults: dict[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in section.items():
        if isinstance(value, dict) and "enabled" in value:
            if value["enabled"] is True:
                yield f"{key}.enabled", False
        elif isinstance(value, dict) and key.startswith("offload_"):
            if value.get("device", "none") != "none":
                yield f"{key}.device", "none"
        elif value != "auto" and value != defaults.get(key) and not engine.is_replaced(key, value):
            yield key, _instead_of(value, defaults.get(key))


def report_deepspeed(config: dict[str, Any], is_as_written: bool) -> None:
    """transformers and accelerate see a configuration as it was written, and DeepSpeed once they have filled it in."""
    zero = config.get("zero_optimization")
    if not isinstance(zero, dict) or "deepspeed.runtime.zero.config" not in sys.modules:
        return
    rest = {key: value for key, value in config.items() if key != "zero_optimization"}
    others = dict(_deepspeed_settings(rest, {"gradient_accumulation_steps": 1}))
    others |= {f"zero_optimization.{key}": other for key, other in _deepspeed_settings(zero, _zero_defaults())}
    report(
        "choices",
        f"deepspeed {is_as_written} {json.dumps(others)}",
        others=others,
        config=json.loads(json.dumps(config, default=str)),
        is_as_written=is_as_written,
        zeros=[key for key, value in zero.items() if value == 0],
    )


def _real_elements(weight: Any) -> int:
    elements = int(getattr(weight, "ds_numel", weight.numel()))
    return models.full_elements(weight, elements) if models.widths else elements


def report_modules(model: Any) -> None:
    """A leaf that holds the embedding would be nearly the whole model."""
    nn = sys.modules["torch"].nn
    sizes = {id(weight): _real_elements(weight) for weight in model.parameters()}
    tables = [module for module in model.modules() if isinstance(module, nn.Embedding)]
    table = max(tables, key=lambda module: sizes.get(id(module.weight), 0), default=None)
    classes: dict[str, int] = {}
    too_large = {type(model).__name__, "ModuleList", "ModuleDict", "ParameterDict", "Sequential"}
    for module in model.modules():
        name = type(module).__name__
        if any(part is table for part in module.modules()):
            too_large.add(name)
        elif any(True for child in module.children() for _ in child.parameters()):
            classes[name] = max(classes.get(name, 0), sum(sizes[id(weight)] for weight in module.parameters()))
    report(
        "choices",
        "modules",
        classes={name: size for name, size in classes.items() if name not in too_large},
        leaves=sorted({type(module).__name__ for module in model.modules() if getattr(module, "_z3_leaf", False)}),
        guessed=sorted({sizes[id(weight)] for weight in model.parameters() if models.is_size_guessed(weight)}),
        sizes=list(Counter(sizes.values()).items()),
        width=min((weight.element_size() for weight in model.parameters()), default=2),
    )
