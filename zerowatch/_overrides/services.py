"""The Hub and the trackers. What is read comes from a cache that the command outside fills. Nothing is sent."""

from __future__ import annotations

import os
import time
from pathlib import Path
from typing import Any
from unittest.mock import MagicMock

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


def _fetch(folder: str, repo_id: str) -> None:
    if Path(os.environ["HF_HUB_CACHE"], folder).exists() and not (current().plan.folder("asked") / folder).exists():
        return
    (current().plan.folder("asked") / folder).touch()
    report("fetch", repo_id, folder=folder)
    while not (current().plan.folder("fetched") / folder).exists():
        time.sleep(0.1)


@on_import("huggingface_hub.file_download")
def _downloads(module: Any) -> None:
    @override(module, "repo_folder_name")
    def _(original: Any, *, repo_id: str, repo_type: str) -> str:
        folder: str = original(repo_id=repo_id, repo_type=repo_type)
        if repo_type == "model":
            _fetch(folder, repo_id)
        return folder
