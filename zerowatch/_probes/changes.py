"""Weights that join a model after its ZeRO-3 engine was built."""

from __future__ import annotations

import sys
from typing import Any

from zerowatch._probes.probe import Probe
from zerowatch._probes.tensors import join, own_parameters, walk_modules
from zerowatch._probes.watch import EngineState, Watch

probe = Probe("changes")
_MOST_ASSIGNMENTS = 1000


def known_parameters(root: Any) -> frozenset[int]:
    numbers = (
        vars(parameter).get("ds_id") for _, module in walk_modules(root) for _, parameter in own_parameters(module)
    )
    return frozenset(number for number in numbers if number is not None)


def _remember_site(watch: Watch, value: Any) -> None:
    if len(watch.assignments) < _MOST_ASSIGNMENTS:
        watch.assignments[id(value)] = watch.sites.here()
    watch.has_new_assignment = True


def _on_registration(owner: Any, name: str, value: Any) -> None:
    """Only the line is kept here. Whether it matters is known at the next pass: a new engine may yet be built."""
    watch = probe.watch
    if watch is not None and id(owner) in watch.models.codes and value is not None:
        probe.run(_remember_site, value)


# torch.compile traces these hooks when compiled code sets an attribute of a module. It gets one that does nothing,
# from outside this package, whose own files it would break the graph at.
vars(_on_registration)["_torchdynamo_inline"] = eval(compile("lambda *_: None", "<registration hook>", "eval"), {})


def _compare(watch: Watch, engine: EngineState, root: Any) -> None:
    watch.has_new_assignment = False
    site_of: dict[str, int] = {}
    strangers, modules, site = [], [], 0
    for prefix, module in walk_modules(root):
        site_of[prefix] = watch.assignments.get(id(module)) or site_of.get(prefix.rpartition(".")[0], 0)
        for name, parameter in own_parameters(module):
            if vars(parameter).get("ds_id") not in engine.parameters:
                strangers.append(join(prefix, name))
                modules.append(prefix)
                site = site or watch.assignments.get(id(parameter)) or site_of[prefix]
    if strangers:
        facts = {
            "engine": engine.number,
            "site": site,
            "count": len(strangers),
            "parameters": strangers[:8],
            "modules": list(dict.fromkeys(modules))[:8],
        }
        watch.recorder.note("late-parameters", facts, pin=(engine.number, strangers[0]))


def look_for_strangers(engine: EngineState, root: Any) -> None:
    if engine.parameters:
        probe.run(_compare, engine, root)


@probe.on_import("deepspeed.runtime.engine")
def _attach(_: Any) -> None:
    hooks = sys.modules["torch.nn.modules.module"]
    hooks.register_module_module_registration_hook(_on_registration)
    hooks.register_module_parameter_registration_hook(_on_registration)
