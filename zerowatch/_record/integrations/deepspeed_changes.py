"""What changes in a model after its ZeRO-3 engine was built."""

from __future__ import annotations

import sys
from collections import Counter
from typing import Any

from zerowatch._format import notes
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.tensors import join, own_parameters, walk_modules

_MOST_ASSIGNMENTS = 1000
_Tree = list[tuple[str, Any]]


class Changes:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._known: dict[int, dict[int, bool]] = {}  # engine -> DeepSpeed's id of each weight -> whether it trained
        self._passes: Counter[int] = Counter()  # by engine
        self._sites: dict[int, int] = {}  # id of what was attached to a watched model -> site
        self._has_new_assignment = False

    def on_engine_built(self, number: int, site: int, engine: Any) -> None:
        if engine.zero_optimization_stage() != 3:
            return
        parameters = (each for _, module in walk_modules(engine.module) for _, each in own_parameters(module))
        self._known[number] = {each.ds_id: each.requires_grad for each in parameters if "ds_id" in vars(each)}

    def on_assignment(self, owner: Any, value: Any) -> None:
        """Only the line is kept here. Whether it matters is known at the next pass: a new engine may yet be built."""
        if id(owner) not in self._context.models.codes or value is None:
            return
        if len(self._sites) < _MOST_ASSIGNMENTS:
            self._sites[id(value)] = self._context.sites.here()
        self._has_new_assignment = True

    def on_forward(self, number: int, site: int, engine: Any, inputs: events.Inputs) -> None:
        self._passes[number] += 1
        # Also at passes 1, 2, 4, 8...: `Sequential.insert` and its like tell nobody.
        if self._has_new_assignment or self._passes[number].bit_count() == 1:
            self.look_for_changes(number, engine.module)

    def on_exception(self) -> None:
        for engine, state in self._context.engines.by_engine.items():
            self.look_for_changes(state.number, engine.module)

    def look_for_changes(self, engine: int, root: Any) -> None:
        known = self._known.get(engine)
        if not known:
            return
        self._has_new_assignment = False
        tree = walk_modules(root)
        site_of: dict[str, int] = {}  # of the assignment that attached each module, or one of its parents
        for prefix, module in tree:
            site_of[prefix] = self._sites.get(id(module)) or site_of.get(prefix.rpartition(".")[0], 0)
        self._note_late_parameters(engine, tree, site_of)
        self._note_late_modules(engine, tree, site_of)
        self._note_trainable(engine, tree)

    def _note_late_modules(self, engine: int, tree: _Tree, site_of: dict[str, int]) -> None:
        # Building an engine gives each module a dictionary of DeepSpeed's own for its parameters.
        late = [name for name, module in tree if type(vars(module)["_parameters"]).__name__ != "ZeROOrderedDict"]
        if late and len(late) < len(tree):
            note = notes.LateModules(engine=engine, site=site_of[late[0]], modules=late[:8])
            self._context.recorder.note(note, pin=(engine, late[0]))

    def _note_trainable(self, engine: int, tree: _Tree) -> None:
        unfrozen: list[str] = []
        frozen: list[str] = []
        for prefix, module in tree:
            for name, parameter in own_parameters(module):
                has_trained = self._known[engine].get(vars(parameter).get("ds_id", -1))
                if has_trained is not None and has_trained != parameter.requires_grad:
                    (frozen if has_trained else unfrozen).append(join(prefix, name))
        if unfrozen or frozen:
            note = notes.TrainableChanged(engine=engine, unfrozen=unfrozen[:8], frozen=frozen[:8])
            self._context.recorder.note(note, pin=(engine, bool(unfrozen), bool(frozen)))

    def _note_late_parameters(self, engine: int, tree: _Tree, site_of: dict[str, int]) -> None:
        late = []
        modules = []
        site = 0
        for prefix, module in tree:
            for name, parameter in own_parameters(module):
                if vars(parameter).get("ds_id") not in self._known[engine]:
                    late.append(join(prefix, name))
                    modules.append(prefix)
                    site = site or self._sites.get(id(parameter)) or site_of[prefix]
        if late:
            note = notes.LateParameters(
                engine=engine, site=site, count=len(late), parameters=late[:8], modules=list(dict.fromkeys(modules))[:8]
            )
            self._context.recorder.note(note, pin=(engine, late[0]))


probe = Probe("changes", Changes)
events.engine_built.subscribe(probe, Changes.on_engine_built)
events.forward.subscribe(probe, Changes.on_forward)
events.exception_seen.subscribe(probe, Changes.on_exception)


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
