"""Sizes and names that no stored recording has. These are simulations."""

import json
import shutil

from tests.editing import rewrite, unpack
from tests.written import module_event, recorder_in
from zerowatch._format import layout, tables


def replicated(name, folder, world):
    """A stored run with more ranks, each new one a copy of rank 0."""
    ranks = unpack(name, folder)
    for rank in range(len(ranks), world):
        ranks.append(shutil.copytree(ranks[0], ranks[0].with_name(f"rank{rank}")))
    for rank, process in enumerate(ranks):

        def change(kind, facts, rank=rank):
            if kind == "process":
                return {**facts, "rank": rank, "world": world, "pid": 10**6 + rank}
            return {**facts, "ranks": [[0, world]]} if kind == "group" else facts

        rewrite(process, change)
    return folder


def renamed(name, folder, replacements):
    """A stored run with some of its strings, or the beginnings of them, replaced."""

    def change(_, facts):
        text = json.dumps(facts)
        for old, new in replacements.items():
            text = text.replace(json.dumps(old)[:-1], json.dumps(new)[:-1])
        return json.loads(text)

    for process in unpack(name, folder):
        rewrite(process, change)
    return folder


def large_model(folder, steps, passes=1):
    """One rank of a model with 403 modules, of which layers.17.part3 has its weight on meta."""
    names = ["", "embed", "layers"]
    names += [f"layers.{layer}{part}" for layer in range(40) for part in ("", *(f".part{n}" for n in range(9)))]
    leaves = [place for place, name in enumerate(names) if "part" in name]
    state = [[place, "weight", "parameter", [8, 8], "bfloat16", place, True, False] for place in leaves]
    stray = leaves.index(names.index("layers.17.part3"))
    recorder = recorder_in(folder)
    recorder.define("names", tables.Model(id=0, first=1, modules=[[name, "Net"] for name in names], state=state))
    recorder.define("names", tables.Placement(id=1, device="cuda:0", others={str(stray): "meta"}))

    def call(index, *inner):
        return [
            module_event(index),
            *(code for part in inner for code in part),
            module_event(index, layout.FORWARD_END),
        ]

    layers = [call(first, *(call(first + n) for n in range(1, 10))) for first in range(4, 404, 10)]
    for step in range(steps):
        for _ in range(passes):
            for code in (layout.PASS, *call(1, call(2), *layers)):
                recorder.emit(code)
            recorder.cut()
        recorder.set_step(step + 1)
    return recorder
