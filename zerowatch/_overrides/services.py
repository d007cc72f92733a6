"""The Hub and the trackers. What is read comes from a cache that the command outside fills. Nothing is sent."""

from __future__ import annotations

import json
import os
import sys
import time
import zlib
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

from zerowatch._format.rehearsal import Report
from zerowatch._overrides.trial import current, on_import, override, report

_WRITES = ("create_", "upload_", "delete_", "update_", "move_", "whoami")


def _not_sent(*_: Any, **__: Any) -> Any:
    report("replaced", "uploads to the Hub by nothing")
    return MagicMock(repo_id="rehearsal/not-uploaded")


@on_import("huggingface_hub.hf_api")
def _uploads(module: Any) -> None:
    for name in [name for name in vars(module.HfApi) if name.startswith(_WRITES)]:
        override(module.HfApi, name)(_not_sent)
        override(module, name)(_not_sent)


@on_import("huggingface_hub._login")
def _login(module: Any) -> None:
    override(module, "login")(lambda *_, **__: None)


@on_import("transformers.utils.hub")
def _pushes(module: Any) -> None:
    override(module.PushToHubMixin, "push_to_hub")(_not_sent)


def _ask_for(repo_id: str, folder: str, **facts: object) -> None:
    plan = current().plan
    plan.send(Report("fetch", repo_id, {"folder": folder, **facts}))
    while not (plan.folder("fetched") / folder).exists():
        time.sleep(0.1)


def _fetch(folder: str, repo_id: str) -> None:
    if Path(os.environ["HF_HUB_CACHE"], folder).exists() and not (current().plan.folder("asked") / folder).exists():
        return
    (current().plan.folder("asked") / folder).touch()
    _ask_for(repo_id, folder)


@on_import("huggingface_hub.file_download")
def _downloads(module: Any) -> None:
    @override(module, "repo_folder_name")
    def _(original: Any, *, repo_id: str, repo_type: str) -> str:
        folder: str = original(repo_id=repo_id, repo_type=repo_type)
        if repo_type == "model":
            _fetch(folder, repo_id)
        return folder


def _repeated(datasets: Any, folder: Path, split: Any) -> Any:
    """The fetched rows, over and over, to the real length."""
    parts = {}
    for name, length in json.loads((folder / "lengths.json").read_text()).items():
        rows = datasets.load_from_disk(str(folder / name))
        if not length:
            report("skipped", "the exact number of rows, which the Hub does not give")
        parts[name] = rows.select(sys.modules["numpy"].arange(length or len(rows)) % len(rows), keep_in_memory=True)
    if isinstance(split, list | tuple):
        return [_repeated(datasets, folder, each) for each in split]
    if split is None:
        return datasets.DatasetDict(parts)
    spans = datasets.ReadInstruction.from_spec(str(split)).to_absolute(
        {name: len(part) for name, part in parts.items()}
    )
    return datasets.concatenate_datasets([parts[span.splitname].select(range(span.from_, span.to)) for span in spans])


@on_import("datasets")
def _datasets(datasets: Any) -> None:
    @override(datasets, "load_dataset")
    def _(original: Any, path: str, name: str | None = None, *args: Any, **kwargs: Any) -> Any:
        try:
            return original(path, name, *args, **kwargs)
        except ConnectionError:  # it is not in the cache
            given = {"path": path, "name": name, **kwargs}
            options = {
                key: given[key] for key in ("path", "name", "revision", "data_dir", "data_files") if given.get(key)
            }
            options = json.loads(json.dumps(options, default=str))
            folder = current().plan.folder("rows") / f"rows-{zlib.crc32(repr(options).encode())}"
            _ask_for(path, folder.name, dataset=options)
            if not (folder / "lengths.json").exists():
                raise
        report("replaced", f"the dataset {path} by its first rows")
        rows = _repeated(datasets, folder, kwargs.get("split"))
        if kwargs.get("streaming") and isinstance(rows, dict):
            return datasets.IterableDatasetDict({name: part.to_iterable_dataset() for name, part in rows.items()})
        return rows.to_iterable_dataset() if kwargs.get("streaming") else rows
