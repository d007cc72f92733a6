"""Weights that join a model after its ZeRO-3 engine was built."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.tensors import join, own_parameters, walk_modules

_MOST_ASSIGNMENTS = 1000


class Changes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: dict[int, set[int]] = {}  # engine -> DeepSpeed's ids of its weights, when it was built
        self._passes: Counter[int] = Counter()  # by engine
        self._sites: dict[int, int] = {}  # id of what was attached to a watched model -> site
        self._has_new_assignment = False

    def on_engine_built(self, engine: int, root: Any) -> None:
        parameters = (parameter for _, module in walk_modules(root) for _, parameter in own_parameters(module))
        self._known[engine] = {parameter.ds_id for parameter in parameters if "ds_id" in vars(parameter)}

    def on_assignment(self, owner: Any, value: Any) -> None:
        """Only the line is kept here. Whether it matters is known at the next pass: a new engine may yet be built."""
        if id(owner) not in self._context.models.codes or value is None:
            return
        if len(self._sites) < _MOST_ASSIGNMENTS:
            self._sites[id(value)] = self._context.sites.here()
        self._has_new_assignment = True

    def on_forward(self, engine: int, root: Any) -> None:
        passes = self._passes[engine] = self._passes[engine] + 1
        # Also at passes 1, 2, 4, 8...: `Sequential.insert` and its like tell nobody.
        if self._has_new_assignment or passes.bit_count() == 1:
            self.look_for_late_parameters(engine, root)

    def look_for_late_parameters(self, engine: int, root: Any) -> None:
        known = self._known.get(engine)
        if not known:
            return
        self._has_new_assignment = False
        site_of: dict[str, int] = {}
        late, modules, site = [], [], 0
        for prefix, module in walk_modules(root):
            site_of[prefix] = self._sites.get(id(module)) or site_of.get(prefix.rpartition(".")[0], 0)
            for name, parameter in own_parameters(module):
                if vars(parameter).get("ds_id") not in known:
                    late.append(join(prefix, name))
                    modules.append(prefix)
                    site = site or self._sites.get(id(parameter)) or site_of[prefix]
        if late:
            note = notes.LateParameters(
                engine=engine, site=site, count=len(late), parameters=late[:8], modules=list(dict.fromkeys(modules))[:8]
            )
            self._context.recorder.note(note, pin=(engine, late[0]))


probe = Probe("changes", Changes)


def _on_registration(owner: Any, name: str, value: Any) -> None:
    probe.run(Changes.on_assignment, owner, value)


# torch.compile traces these hooks when compiled code sets an attribute of a module. It gets one that does nothing,
# from outside this package, whose own files it would break the graph at.
vars(_on_registration)["_torchdynamo_inline"] = eval(compile("lambda *_: None", "<registration hook>", "eval"), {})


@probe.on_import("deepspeed.runtime.engine")
def _attach(_: Any) -> None:
    hooks = sys.modules["torch.nn.modules.module"]
    hooks.register_module_module_registration_hook(_on_registration)
    hooks.register_module_parameter_registration_hook(_on_registration)
