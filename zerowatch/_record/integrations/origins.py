"""Where the model, its adapter, the data and the code came from, so that two runs can be told apart."""

from __future__ import annotations

import enum
import os
import subprocess
import sys
import threading
from typing import Any

from zerowatch._format import notes
from zerowatch._interruptions import tolerating
from zerowatch._record.hooks import events
from zerowatch._record.hooks.probe import Probe
from zerowatch._record.tracking.context import Context
from zerowatch._record.tracking.sites import library_of_file
from zerowatch._record.tracking.tensors import is_module, walk_modules
from zerowatch._sharing.credentials import without_credentials
from zerowatch._source import COMMIT, read_source

_MOST_FILES = 500
_OUTERMOST_MODULES = 8
_PATIENCE_SECONDS = 1
_NO_SETTINGS = ("base_model_name_or_path", "inference_mode", "peft_version", "auto_mapping")


def _text(value: Any) -> str | None:
    if isinstance(value, enum.Enum):
        return str(value.value)
    if type(value) in (set, list, tuple) and all(type(item) in (str, int) for item in value):
        return ",".join(sorted(map(str, value)))[:500]
    return without_credentials(str(value))[:500] if type(value) in (bool, int, float, str) else None


def _texts(values: dict[str, Any]) -> dict[str, str]:
    return {name: text for name, value in values.items() if (text := _text(value))}


def _adapter(modules: list[Any]) -> dict[str, str]:
    """By the names that TRL's command line has for them."""
    for module in modules:
        configs = vars(module).get("peft_config")
        if type(configs) is dict and configs:
            settings = vars(next(iter(configs.values())))
            renamed = {"lora_r" if name == "r" else name: value for name, value in settings.items()}
            return _texts({name: value for name, value in renamed.items() if name not in _NO_SETTINGS})
    return {"peft_type": "none"}


def _own_files() -> list[str]:
    files = []
    for name, module in list(sys.modules.items()):
        # Not by attribute, which would make a lazy module load.
        file = object.__getattribute__(module, "__dict__").get("__file__") if isinstance(module, type(sys)) else None
        if type(file) is str and file.endswith(".py") and library_of_file(file, name) is None:
            files.append(file)
    return list(dict.fromkeys(files))


def _commit(folder: str) -> dict[str, str]:
    with tolerating(OSError, subprocess.SubprocessError):
        pipes: dict[str, Any] = {"stdin": subprocess.DEVNULL, "capture_output": True, "text": True}
        done = subprocess.run(["git", "-C", folder, "rev-parse", "--verify", "--short=12", "HEAD"], timeout=5, **pipes)
        return {COMMIT: done.stdout.strip()} if done.returncode == 0 else {}
    return {}


class Origins:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._noted: dict[notes.OriginKind, dict[str, str]] = {}
        self._files: set[str] = set()
        self._reader: threading.Thread | None = None

    def _note(self, part: notes.OriginKind, facts: dict[str, str]) -> None:
        if facts and facts != self._noted.get(part):
            self._noted[part] = facts
            self._context.recorder.note(notes.Origin(part=part, facts=facts), pin=(part, *facts.values()))

    def _note_model(self, model: Any) -> None:
        modules = [module for _, module in walk_modules(model)[:_OUTERMOST_MODULES]]
        names = (getattr(vars(module).get("config"), "__dict__", {}).get("_name_or_path") for module in modules)
        self._note("model", _texts({"name": next(filter(None, names), None)}))
        self._note("peft", _adapter(modules))

    def on_data(self, dataset: Any) -> None:
        """Only the first: a script's later loaders are mostly for evaluation."""
        if self._context.rank or "data" in self._noted:
            return
        facts = {"fingerprint": getattr(dataset, "__dict__", {}).get("_fingerprint")}
        if all(kind.__name__ != "IterableDataset" for kind in type(dataset).__mro__):  # one may count by reading
            with tolerating(Exception):
                facts["rows"] = len(dataset)
        self._note("data", _texts(facts))

    def _hash_files(self, files: list[str], script: str | None) -> None:
        """A file that was written after the process began may not be the one that it runs."""
        facts = _commit(os.path.dirname(script) or ".") if script else {}
        for file in files:
            source = read_source(file)
            if source and source.modified < self._context.recorder.header.started:
                facts[file] = source.digest
        self._note("source", facts)

    def note_sources(self) -> None:
        """On a thread, so that storage which has stopped answering costs one short wait."""
        if self._reader and self._reader.is_alive():
            return
        files = [file for file in _own_files() if file not in self._files][: _MOST_FILES - len(self._files)]
        if not files:
            return
        is_first = not self._files and self._context.rank == 0
        script = vars(sys.modules["__main__"]).get("__file__") if is_first else None
        self._files.update(files)
        work = (Origins._hash_files, files, script if script in files else None)
        self._reader = threading.Thread(target=probe.run, args=work, name="zerowatch-origins", daemon=True)
        with tolerating(RuntimeError):  # Python 3.12 starts none at exit
            self._reader.start()
            self._reader.join(_PATIENCE_SECONDS)

    def on_building_engine(self, _: Any) -> None:
        if self._context.rank == 0:
            self.note_sources()

    def on_engine_built(self, number: int, site: int, engine: Any) -> None:
        state = self._context.engines.by_engine.get(engine)
        if self._context.rank == 0 and state and state.trains:
            self._note_model(engine.module)

    def on_train(self, trainer: Any) -> None:
        if self._context.rank == 0:
            if is_module(model := vars(trainer).get("model")):
                self._note_model(model)
            self._noted.pop("data", None)
            self.on_data(vars(trainer).get("train_dataset"))
            self.note_sources()


probe = Probe("origins", Origins)
events.building_engine.subscribe(probe, Origins.on_building_engine)
events.engine_built.subscribe(probe, Origins.on_engine_built)
events.train_called.subscribe(probe, Origins.on_train)
events.data_seen.subscribe(probe, Origins.on_data)
events.exception_seen.subscribe(probe, Origins.note_sources)
