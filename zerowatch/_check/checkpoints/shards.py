"""One tag of a DeepSpeed checkpoint: the files that its ranks wrote."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator
from pathlib import Path

from zerowatch._check.checkpoints.torch_files import TorchFile, read_torch_file
from zerowatch._diagnose.causes import checkpoint_incomplete, checkpoint_mixed
from zerowatch._diagnose.findings.finding import Finding
from zerowatch._diagnose.findings.wording import counted, rank_list, some

_SHARD = re.compile(r"(?:bf16_)?(?:zero_pp_rank_(\d+)_?)?mp_rank_(\d+)_(model|optim)_states\.pt")
_UNREAD_STATE = re.compile(r"layer_\d|expp_rank_|offloaded_tensors")  # of pipelines, experts and NVMe offload
_MOST_RANKS = 1 << 17


def shard_names(folder: Path) -> list[str]:
    return sorted(filter(_SHARD.fullmatch, os.listdir(folder))) if folder.is_dir() else []


class Shards:
    def __init__(self, folder: Path) -> None:
        self.tag = folder.name
        self._files = {name: read_torch_file(folder / name) for name in shard_names(folder)}
        # (rank, or None for a file of all ranks; model-parallel rank; kind) -> file
        self._places: dict[tuple[int | None, int, str], TorchFile] = {}
        for name, file in self._files.items():
            if found := _SHARD.fullmatch(name):
                self._places[int(found[1]) if found[1] else None, int(found[2]), found[3]] = file
        files = self._files.values()
        numbered = [rank + 1 for rank, _, _ in self._places if rank is not None]
        stated = [file.ranks for file in files if file.ranks]
        self.model_parallel = len({part for _, part, _ in self._places})
        ranks = max(set(stated), key=stated.count) if stated else max(numbered, default=1)
        self.ranks = min(ranks, _MOST_RANKS // max(self.model_parallel, 1))
        self._has_stated_ranks = bool(stated)
        self.step = next((file.global_steps for file in files if file.global_steps is not None), None)
        self.stage = next((file.stage for file in files if file.stage is not None), None)
        self.deepspeed = next((file.deepspeed for file in files if file.deepspeed), None)
        self.is_partitioned = bool(numbered)
        self._unread_names = sorted(filter(_UNREAD_STATE.match, os.listdir(folder)))

    @property
    def is_any_read(self) -> bool:
        return not all(file.unread for file in self._files.values())

    def doubt(self) -> str | None:
        """Why a fault could have gone unseen."""
        files = self._files.values()
        if unread := [f"{name} {file.unread}" for name, file in self._files.items() if file.unread]:
            return unread[0]
        if not self._has_stated_ranks:
            return "its files do not say how many ranks saved it"
        if any((file.model_parallel or 0) > self.model_parallel for file in files):
            return "its files speak of more model-parallel ranks than have files here"
        if self._unread_names:
            return f"zerowatch does not read {some(self._unread_names)}"
        return None

    def _missing(self) -> list[str]:
        has_own_models = self.stage == 3 or any(rank is not None and kind == "model" for rank, _, kind in self._places)
        names = []
        for part in sorted({part for _, part, _ in self._places}):
            wanted: list[tuple[int | None, str]] = [] if has_own_models else [(None, "model")]
            for number in range(self.ranks if self.is_partitioned else 0):
                wanted += [(number, "model"), (number, "optim")] if has_own_models else [(number, "optim")]
            for rank, kind in wanted:
                if (rank, part, kind) not in self._places:
                    prefix = "" if rank is None else f"zero_pp_rank_{rank}_"
                    names.append(f"{prefix}mp_rank_{part:02}_{kind}_states.pt")
        return names

    def _mixture(self) -> Iterator[str]:
        for kind, what in (("model", "The engine's step"), ("optim", "The optimizer's step count")):
            ranks_by_step: dict[int, list[int]] = {}
            for (rank, _, its_kind), file in self._places.items():
                step = file.global_steps if kind == "model" else file.optimizer_steps
                if its_kind == kind and step is not None:
                    ranks_by_step.setdefault(step, []).append(rank or 0)
            if len(ranks_by_step) > 1:
                groups = [f"{step} for {rank_list(ranks)}" for step, ranks in sorted(ranks_by_step.items())]
                yield f"{what}, in the {kind}_states.pt files, is {some(groups, 4)}."
        counts = sorted({file.ranks for (_, _, kind), file in self._places.items() if kind == "model" and file.ranks})
        if len(counts) > 1:  # a smaller job that reuses a tag leaves the higher ranks' old files
            yield f"Its files were written by jobs of {some(counts)} ranks."

    def optimizer_lag(self) -> str | None:
        files = self._files.values()
        counted_steps = next((file.optimizer_steps for file in files if file.optimizer_steps is not None), None)
        skipped = next((file.skipped_steps for file in files if file.skipped_steps is not None), 0)
        if self.step is None or counted_steps in (None, self.step - skipped):
            return None
        return f"the optimizer's files have taken {counted_steps} steps, and the engine's {self.step - skipped}"

    def findings(self) -> Iterator[Finding]:
        """Without their fixes, which depend on what other checkpoints there are."""
        incomplete = checkpoint_incomplete.CAUSE.code
        if missing := self._missing():
            evidence = [f"It was saved by {counted(self.ranks, 'rank')}, and lacks {some(missing)}."]
            yield Finding(f"{self.tag} lacks {counted(len(missing), 'file')}", cause=incomplete, evidence=evidence)
        if broken := [f"{name} {file.problem}" for name, file in self._files.items() if file.problem]:
            summary = f"in {self.tag}, {broken[0]}"
            yield Finding(summary, cause=incomplete, evidence=[f"Likewise, {some(broken[1:])}."] if broken[1:] else [])
        if mixture := list(self._mixture()):
            summary = f"the shards of {self.tag} come from different steps"
            yield Finding(summary, cause=checkpoint_mixed.CAUSE.code, evidence=mixture)
