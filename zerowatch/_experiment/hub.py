"""The Hub's cache as a rehearsal sees it: the user's own, and beside it what was fetched for the job."""

from __future__ import annotations

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

_WEIGHTS = (
    "*.safetensors",
    "*.bin",
    "*.pt",
    "*.pth",
    "*.h5",
    "*.msgpack",
    "*.ot",
    "*.onnx*",
    "*.gguf",
    "*.tflite",
    "*.mlmodel",
)
_FETCH = """\
import sys, huggingface_hub
huggingface_hub.snapshot_download(sys.argv[1], cache_dir=sys.argv[2], ignore_patterns=sys.argv[3:])
"""
_FETCH_ROWS = """\
import json, os, sys, datasets
folder = sys.argv[2]
lengths = {}
for name, stream in datasets.load_dataset(**json.loads(sys.argv[1]), streaming=True).items():
    datasets.Dataset.from_list(list(stream.take(256)), stream.features).save_to_disk(f"{folder}/{name}")
    lengths[name] = getattr((stream.info.splits or {}).get(name), "num_examples", None)
with open(f"{folder}/lengths.json", "w") as file:
    json.dump(lengths, file)
os._exit(0)  # a stream's threads can hold up the exit
"""


def _own_cache() -> Path:
    caches = Path(os.environ.get("XDG_CACHE_HOME", "~/.cache"))
    home = Path(os.environ.get("HF_HOME", caches / "huggingface"))
    return Path(os.environ.get("HF_HUB_CACHE", home / "hub")).expanduser().absolute()


def link_cache(cache: Path) -> None:
    for repository in _own_cache().glob("*--*"):
        (cache / repository.name).symlink_to(repository)


def fetch(repository: str, cache: Path, has_weights: bool, seconds: float) -> None:
    """If this fails, the job finds nothing, as it does offline."""
    left_out = _WEIGHTS[2:] if has_weights else _WEIGHTS
    command = [sys.executable, "-c", _FETCH, repository, str(cache), *left_out]
    variables = {**os.environ, "ZEROWATCH": "0", "HF_XET_CACHE": str(cache / "xet")}
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, env=variables, cwd=cache, capture_output=True, timeout=seconds)


def fetch_rows(dataset: dict[str, str], folder: Path, seconds: float) -> None:
    """The first rows of each split, and its length if the Hub knows that. The whole may be terabytes."""
    caches = dict.fromkeys(("HF_HUB_CACHE", "HF_DATASETS_CACHE", "HF_XET_CACHE"), f"{folder}-cache")
    variables = {**os.environ, **caches, "ZEROWATCH": "0", "HF_DATASETS_TRUST_REMOTE_CODE": "0"}
    command = [sys.executable, "-c", _FETCH_ROWS, json.dumps(dataset), str(folder)]
    with contextlib.suppress(subprocess.TimeoutExpired):
        subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, capture_output=True, timeout=seconds)
