"""The module tree, opened only along the way to tensors that are not where the rest are."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from zerowatch._diagnose.analysis import Analysis
from zerowatch._diagnose.findings.wording import counted, some
from zerowatch._diagnose.model.endings.failure import Failure
from zerowatch._diagnose.model.placement import find_placement
from zerowatch._output.pictures import canvas
from zerowatch._output.pictures.canvas import Bar, Figure
from zerowatch._read.process import Process

_UNKNOWN = "an unrecorded device"
_INPUTS = "(inputs)"
_MOST_BRANCHES = 5
_MOST_LEVELS = 7
_MOST_ROWS = 30
_ROW_HEIGHT = 24
_HOME = "with the rest"
_MIXED = "contains a stray"
_STRAY = "stray"
_COLOURS = {_HOME: canvas.GREY, _MIXED: canvas.YELLOW, _STRAY: canvas.PINK}


class _Model(NamedTuple):
    name: str
    when: str
    devices: dict[str, str]  # by the tensor's dotted name

    @property
    def home(self) -> str:
        counts = Counter(device for name, device in self.devices.items() if not name.startswith(_INPUTS))
        return max(counts, key=lambda device: (device not in ("meta", _UNKNOWN), counts[device]), default=_UNKNOWN)

    @property
    def strays(self) -> tuple[str, ...]:
        expected = self.home, _UNKNOWN
        return tuple(name for name, device in self.devices.items() if device not in expected)


def _stray_inputs(failure: Failure) -> dict[str, str]:
    placement = find_placement(failure, {t.device for t in failure.operands})
    pairs = placement.stray_inputs() if placement and placement.came_from_outside() else []
    return {f"{_INPUTS}.{t.name}": t.device for frame, t in pairs if frame is pairs[0][0]}


def _models(analysis: Analysis, process: Process) -> list[_Model]:
    names = process.names
    models: dict[int | None, _Model] = {}
    for table in names.model_tables:
        devices = {tensor.name: device or _UNKNOWN for tensor, device in names.placed(table)}
        models[table.id] = _Model(str(names.model(table.id)), "at set-up", devices)
    failure = analysis.case.endings[process.rank].failure
    if failure and (survey := failure.note.model) and survey.devices:
        # The survey at a failure names only the first tensors of each device, and counts the others.
        fuller = [device for device, entry in survey.devices.items() if entry.count > len(entry.tensors)]
        known = models[survey.model].devices if fuller and survey.model in models else {}
        devices = dict.fromkeys(known, fuller[0] if len(fuller) == 1 else _UNKNOWN)
        devices |= {t.name: device for device, entry in survey.devices.items() for t in entry.tensors}
        devices |= _stray_inputs(failure)
        when = "at the failure"
        if fuller and not known:
            when += " (only its first tensors were recorded)"
        models[survey.model] = _Model(str(failure.model), when, devices)
    return [model for model in models.values() if model.devices]


def _node(label: str, tensors: list[tuple[list[str], str]], home: str) -> tuple[str, str]:
    devices = Counter(device for _, device in tensors)
    strays = sum(count for device, count in devices.items() if device not in (home, _UNKNOWN))
    where = ", ".join(f"{count:,} on {device}" for device, count in devices.most_common(3))
    summary = f"{label}: {where if tensors[0][0] or tensors[1:] else f'on {tensors[0][1]}'}"
    kind = _HOME
    if strays:
        kind = _STRAY if strays == len(tensors) else _MIXED
    return kind, summary


def _past_only_children(name: str, below: list[tuple[list[str], str]]) -> tuple[str, list[tuple[list[str], str]]]:
    while all(path and path[0] == below[0][0][0] for path, _ in below):  # an only child needs no row of its own
        name = f"{name}.{below[0][0][0]}"
        below = [(path[1:], device) for path, device in below]
    return name, below


def _branches(tensors: list[tuple[list[str], str]]) -> dict[str, list[tuple[list[str], str]]]:
    branches: dict[str, list[tuple[list[str], str]]] = defaultdict(list)
    for path, device in tensors:
        if path:
            branches[path[0]].append((path[1:], device))
    return branches


def _boxes(
    label: str, tensors: list[tuple[list[str], str]], home: str, row: int, level: int, deepest: int
) -> Iterator[tuple[str, Bar]]:
    """A node and what is under it, a row each, as in a file browser. Each tensor is (rest of its path, device)."""
    kind, summary = _node(label, tensors, home)
    yield kind, Bar(row, level, 30, f" {summary}", summary)
    branches = _branches(tensors)
    if level >= deepest or (kind == _HOME and level > 0):
        return
    prefix = f"{label}." if level else ""
    odd = [name for name, below in branches.items() if any(device not in (home, _UNKNOWN) for _, device in below)]
    opened = (odd or list(branches))[:_MOST_BRANCHES]
    for branch in opened:
        name, below = _past_only_children(branch, branches[branch])
        for box in _boxes(prefix + name, below, home, row + 1, level + 1, deepest):
            yield box
            row = int(box[1].row)
    if rest := [name for name in branches if name not in opened]:
        listed = some([prefix + name for name in rest], 1 if prefix else 3)
        yield from _boxes(listed, [tensor for name in rest for tensor in branches[name]], home, row + 1, level + 1, 0)


def _tree(models: list[_Model], deepest: int) -> list[tuple[str, Bar]]:
    boxes: list[tuple[str, Bar]] = []
    for model in models:
        tensors = [(name.split("."), device) for name, device in model.devices.items()]
        boxes += _boxes(model.name, tensors, model.home, len(boxes), 0, deepest)
    return boxes


def _caption(models: list[_Model], group: list[Process], groups: list[list[Process]]) -> str:
    caption = f"Parameters, buffers and tensor attributes on rank {group[0].rank}: "
    caption += "; ".join(f"{model.name} {model.when}" for model in models) + "."
    if group[1:]:
        caption += f" Alike on {canvas.ranks_of(group[1:])}."
    if any(model.strays for model in models):
        caption += " Such a tensor does no harm unless it is used."
    others = [other for other in groups if other is not group]
    if others:
        caption += f" Different on {canvas.ranks_of(*others)}."
    return caption


def draw(analysis: Analysis, processes: list[Process]) -> Figure:
    # Each rank has a device of its own, so ranks are alike if the same tensors are away from it.
    groups = canvas.alike(
        analysis, processes, lambda process: tuple((m.name, m.strays) for m in _models(analysis, process))
    )
    groups.sort(key=lambda group: not any(model.strays for model in _models(analysis, group[0])))
    group = next((group for group in groups if _models(analysis, group[0])), None)
    if group is None:
        return canvas.nothing("No placements", "No model was given an engine, and none was in the frames of a failure.")
    models = _models(analysis, group[0])
    trees = (_tree(models, deepest) for deepest in range(_MOST_LEVELS, 0, -1))
    boxes = next((tree for tree in trees if len(tree) <= _MOST_ROWS), None) or _tree(models, 0)
    strays = sum(len(model.strays) for model in models)
    devices = sorted({device for model in models for device in model.devices.values()} - {_UNKNOWN})
    title = f"All tensors are on {some(devices)}" if devices else "The devices were not recorded"
    if strays:
        title = f"{counted(strays, 'tensor is', 'tensors are')} on another device than the rest"
    caption = _caption(models, group, groups)
    figure = canvas.canvas(title, caption, len(boxes) * _ROW_HEIGHT, has_legend=False)
    for kind, colour in _COLOURS.items():
        canvas.add_bars(
            figure, kind, colour, [bar for its_kind, bar in boxes if its_kind == kind], anchor="start", longest=110
        )
    figure.update_xaxes(visible=False, range=[0, 30], fixedrange=True)
    return figure.update_yaxes(visible=False, range=[len(boxes) - 0.5, -0.5], fixedrange=True)
