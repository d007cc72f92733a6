"""Each DeepSpeed checkpoint that is saved or loaded. It looks only at files that the call itself has just used."""

from __future__ import annotations

import errno
import itertools
import os
import re
import zipfile
from pathlib import Path
from typing import Any

from zerowatch._format import layout, notes
from zerowatch._format.parts import CheckpointFile, SavedState, StateDifference
from zerowatch._interruptions import raise_if_interruption, tolerating
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.phases import Finish
from zerowatch._record.tracking.readback import is_readable
from zerowatch._record.tracking.saved_state import difference_from
from zerowatch._record.tracking.tensors import join, own_parameters, walk_modules

_SHARD = re.compile(r"(?:bf16_)?zero_pp_rank_(\d+)_mp_rank_\d+_(model|optim)_states\.pt")
_MOST_FILES = 8
_MOST_TAGS = 4
_MOST_ENTRIES = 64


def _latest_tag(file: Path) -> str | None:
    try:
        return file.read_text().strip()[:200]
    except (OSError, ValueError) as error:
        raise_if_interruption(error)
        return None


def _describe_file(path: Path, looks_inside: bool) -> CheckpointFile:
    file = CheckpointFile(name=path.name, size=path.stat().st_size)
    if looks_inside:
        with path.open("rb") as opened:
            start = opened.read(2)
        # A zip file's index comes last, so one that was cut short has none.
        file.is_cut_short = len(start) < 2 or (start == b"PK" and not zipfile.is_zipfile(path))
    return file


def _own_files(folder: Path, rank: int) -> list[CheckpointFile]:
    """By name: with a thousand ranks, listing the folder on each would be a million entries."""
    files = []
    for prefix, kind in (("", "model"), ("", "optim"), ("bf16_", "optim")):
        with tolerating(OSError):
            files.append(_describe_file(folder / f"{prefix}zero_pp_rank_{rank}_mp_rank_00_{kind}_states.pt", False))
    return files


def _other_tags(tagged: Path) -> list[str]:
    """Newest first. Trainer gives each tag a folder of its own, beside the others."""
    others = [path for path in tagged.parent.iterdir() if path.is_dir() and path != tagged]
    if re.fullmatch(r"checkpoint-\d+", tagged.parent.name):
        others = [path for path in tagged.parent.parent.glob("checkpoint-*") if path != tagged.parent]
    others.sort(key=lambda path: path.stat().st_mtime, reverse=True)
    return [path.name for path in others[:_MOST_TAGS]]


def _survey(note: notes.Checkpoint, tagged: Path, rank: int) -> None:
    """After a failed load only."""
    with tolerating(OSError):
        note.other_tags = _other_tags(tagged)
    if not tagged.is_dir():
        note.missing = [tagged.name]
        return
    shards = {name: found for name in sorted(os.listdir(tagged)) if (found := _SHARD.fullmatch(name))}
    if not shards:
        return
    note.saved_ranks = 1 + max(int(found[1]) for found in shards.values())
    note.files = [_describe_file(tagged / name, True) for name, found in shards.items() if int(found[1]) == rank]
    present = {(int(found[1]), found[2]) for found in shards.values()}
    kinds = sorted({kind for _, kind in present})
    absent = ((number, kind) for number in range(note.saved_ranks) for kind in kinds if (number, kind) not in present)
    note.missing = [f"zero_pp_rank_{number}_mp_rank_00_{kind}_states.pt" for number, kind in absent][:_MOST_FILES]


def _is_storage_answering(error: BaseException) -> bool:
    """After an interrupt or an I/O error, another look at the folder might never return."""
    if isinstance(error, OSError):
        return error.errno in (None, errno.ENOENT, errno.EINVAL, errno.ENOSPC, errno.EACCES)
    return isinstance(error, Exception)


def _survey_folder(note: notes.Checkpoint, root: Path) -> None:
    """After a load that found nothing to load."""
    note.is_nothing_loaded = True
    with os.scandir(root) as listing:
        entries = list(itertools.islice(listing, _MOST_ENTRIES))
    note.holds_shards = any(entry.name.endswith("_states.pt") for entry in entries)
    for entry in sorted(entries, key=lambda entry: (len(entry.name), entry.name), reverse=True):
        marks = ("latest", "zero_pp_rank_0_mp_rank_00_model_states.pt", "mp_rank_00_model_states.pt")
        if len(note.other_tags) < _MOST_TAGS and entry.is_dir() and any(Path(entry, mark).exists() for mark in marks):
            note.other_tags.append(entry.name)


def _optimizer_steps(shard: Any) -> int | None:
    """torch's optimizers count in each parameter's state, and some of DeepSpeed's in each group."""
    saved = shard.get("optimizer_state_dict") or {}
    counts = [entry.get("step") for entry in (*saved.get("state", {}).values(), *saved.get("param_groups", ()))]
    on_host = [count for count in counts if type(count) is int or (is_readable(count) and count.is_cpu)]
    return max(map(int, on_host), default=None)


class Checkpoints:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._has_loaded = False  # in the latest call
        self._loads = itertools.count()
        self._saved_shapes: dict[str, list[int]] = {}  # of the trainable weights, in the latest load

    def _observe(self, engine: Any, action: notes.CheckpointAction, folder: Any, tag: Any) -> Finish | None:
        if not isinstance(folder, str | os.PathLike):
            return None
        context = self._context
        site = context.sites.here()
        root = Path(os.fsdecode(folder))
        self._has_loaded = False
        self._saved_shapes = {}

        def finish(error: BaseException | None) -> None:
            if error is not None and not _is_storage_answering(error):
                return
            is_universal = action == "load" and bool(engine.load_universal_checkpoint())
            latest = "latest_universal" if is_universal else "latest"
            name = None if tag is None else str(tag)
            if name is None:
                name = f"global_step{engine.global_steps}" if action == "save" else _latest_tag(root / latest)
            failed = error is not None
            note = notes.Checkpoint(site=site, action=action, tag=name, world=engine.world_size, failed=failed)
            note.folder = layout.stable_key(context.recorder.header.run, os.path.abspath(root))
            if name is None:
                note.missing = [latest]
            elif failed and action == "load" and not is_universal:  # that fits any number of ranks
                with tolerating(OSError):
                    _survey(note, root / name, context.rank)
                note.difference = self._difference(engine.module)
            else:
                note.files = _own_files(root / name, context.rank)
            if action == "load" and not failed and not self._has_loaded:
                with tolerating(OSError):
                    _survey_folder(note, root)
            elif name is not None and not failed:
                context.loop.checkpoint = SavedState(tag=name, step=engine.global_steps)
            context.recorder.note(note, pin=(site, failed, note.is_nothing_loaded))

        return finish

    def _difference(self, model: Any) -> StateDifference | None:
        saved = self._saved_shapes
        if not saved:
            return None
        trainable: dict[int, str] = {}
        for prefix, module in walk_modules(model):
            for name, parameter in own_parameters(module):
                if parameter.requires_grad:
                    trainable.setdefault(id(parameter), join(prefix, name))
        names = dict.fromkeys(trainable.values())
        missing = [name for name in names if name not in saved]
        unexpected = [name for name in saved if name not in names]
        return difference_from(model, saved, missing, unexpected, needs_whole=False)

    def load_module(self, _: Any, /, checkpoint: Any = None, *__: Any, **___: Any) -> None:
        groups = checkpoint.get("param_shapes") if type(checkpoint) is dict else None
        if type(groups) is list:
            self._saved_shapes = {name: list(shape) for group in groups for name, shape in group.items()}

    def save(self, engine: Any, /, save_dir: Any = None, tag: Any = None, *_: Any, **__: Any) -> Finish | None:
        return self._observe(engine, "save", save_dir, tag)

    def load(self, engine: Any, /, load_dir: Any = None, tag: Any = None, *_: Any, **__: Any) -> Finish | None:
        return self._observe(engine, "load", load_dir, tag)

    def after_load(self, result: Any, /, *_: Any, **__: Any) -> None:
        self._has_loaded = not (type(result) is tuple and result[0] is None)

    def load_shard(self, _: Any, /, state_dict: Any, *__: Any, **___: Any) -> None:
        index = next(self._loads)
        steps = _optimizer_steps(state_dict)
        if steps is not None:
            note = notes.OptimizerLoaded(site=self._context.sites.here(), index=index, optimizer_steps=steps)
            self._context.recorder.note(note, pin=index)


probe = Probe("checkpoints", Checkpoints)


@probe.on_import("deepspeed.runtime.engine")
def _attach(module: Any) -> None:
    probe.wrap(module.DeepSpeedEngine, "save_checkpoint", Checkpoints.save)
    probe.wrap(module.DeepSpeedEngine, "load_checkpoint", Checkpoints.load)
    probe.wrap(module.DeepSpeedEngine, "load_module_state_dict", Checkpoints.load_module)
    probe.watch_result(module.DeepSpeedEngine, "_load_checkpoint", Checkpoints.after_load)


@probe.on_import("deepspeed.runtime.zero.stage3")
def _attach_optimizer(module: Any) -> None:
    probe.wrap(module.DeepSpeedZeroOptimizer_Stage3, "_rigid_load_state_dict", Checkpoints.load_shard)
