"""Rewrites what a recording says of its user: paths, hosts, messages and every other free text."""

from __future__ import annotations

import errno
import hashlib
import json
import os
import posixpath
import re
from dataclasses import replace

from zerowatch._format import notes, tables
from zerowatch._format.header import Header, Heartbeat
from zerowatch._format.parts import ErrorSummary, Frame
from zerowatch._format.record import Line
from zerowatch._output.sharing.messages import MessageFilter
from zerowatch._read.process import Process
from zerowatch._read.run import Run

_ENVIRONMENT = r"(?<![\w.>])/[^\s\"':]*?/(?=(?:site|dist)-packages/|zerowatch/_)"
_STANDARD_LIBRARY = r"(?<![\w.>])/[^\s\"':]*?/lib/python3\.\d+/"
_PROGRAMS = r"/[^\s\"':]*?/bin/"
_HOME = r"(?:/home|/Users)/[^/\s\"':]+"
_ADDRESS = r"\b(?!127\.)\d{1,3}(?:\.\d{1,3}){3}\b"
_INSTALLED = re.compile(r".*/((?:site|dist)-packages/.*|zerowatch/_.*)|.*/(?:lib/python3\.\d+|^python)/(.*)")
_TRAINING_STACK = re.compile(r".*?/((?:torch|deepspeed|transformers|accelerate|trl|peft|vllm)/[\w/]+\.py)")
_WEIGHTS_FILE = re.compile(
    r"(adapter_|pytorch_)?(model|weights|checkpoint)(-\d+(-of-\d+)?)?(\.(pt|pth|bin|safetensors))?"
)
_CHECKPOINT_PART = re.compile(
    r"(global_step|checkpoint-|step_?|epoch_?)\d{1,9}|latest(_universal)?|(bf16_)?zero_pp_rank_\d+_mp_rank_\d+_(model|optim)_states\.pt"
)
_WRAPPER_NAMES = ("module", "model", "base_model", "_orig_mod", "_forward_module")
_SYSTEM_ERRORS = {os.strerror(number) for number in errno.errorcode} | {"the disk is full"}
_FLIGHT_FIELDS = ("retired", "state", "profiling_name", "collective_seq_id", "op_id", "input_sizes", "output_sizes")
_DUMP_HEADING = re.compile(r"Fatal Python error: [A-Za-z -]+$|(Current thread|Thread) 0x[0-9a-f]+|Stack \(")
_DUMP_FRAME = re.compile(r'  File "(.*)", line (\d+) in (.*)')
_USUAL_KEYS = re.compile(
    r"(decoder_|encoder_|prompt_|completion_|chosen_|rejected_)?(input_ids|ids|attention_mask|mask|labels)"
    r"|position_ids|cache_position|inputs_embeds|pixel_values|hidden_states|logits|loss|use_cache|use_reentrant|\d+"
)
_PROBLEM_START = re.compile(rf"{notes.NO_HOOK_POINT}|{notes.PROBE_RAISED}\w+: ")
# Only these are rewritten: elsewhere a word that matches a user or a host ("model", "train") is the name of code.
WITH_FREE_TEXT = (
    *(tables.Site, notes.Partitioned, notes.Error, notes.PrintedError, notes.Stall, notes.Pause),
    *(notes.Probe, notes.Impaired, notes.EmptySave, notes.Checkpoint, notes.NotFinite, notes.WeightsLoaded, Heartbeat),
)


def _model_words(run: Run) -> frozenset[str]:
    models = run.first.names.model_tables
    texts = [text for model in models for module in model.modules for text in module]
    texts += [entry.name for model in models for entry in model.state]
    return frozenset(word for text in set(texts) for word in re.findall(r"\w+", text))


class Anonymiser:
    def __init__(self, run: Run, keeps_all: bool = False) -> None:
        """With `keeps_all`, messages and the names of saved files stay, without the users and hosts that it knows."""
        headers = [process.header for process in (*run.processes, *run.launchers)]
        addresses = [h.host for h in headers] + [h.environment.get("MASTER_ADDR", "") for h in headers]
        hosts = [host for host in dict.fromkeys(addresses) if host and not host.startswith("127.")]
        self._words = {host: f"host{number}" for number, host in enumerate(hosts)}
        self._words |= {host.partition(".")[0]: alias for host, alias in self._words.items() if not host[0].isdigit()}
        users = {name for h in headers for name in (os.path.basename(h.home), h.user) if name}
        self._words |= dict.fromkeys(users - {"~"}, "user")
        self._launches = {name: f"launch{n}" for n, name in enumerate(dict.fromkeys(h.launch for h in headers))}
        self._projects = {header.cwd or "" for header in headers}
        self._folders = {header.home: "~" for header in headers} | dict.fromkeys(self._projects, "/project")
        self._aliases: dict[str, str] = {}
        self._keys: dict[str, str] = {}
        self._model_words = _model_words(run)
        self._filter = None if keeps_all else MessageFilter(self._model_words)

    def _without_names(self, text: str) -> str:
        words = "|".join(map(re.escape, sorted(self._words, key=len, reverse=True))) or "(?!)"
        return re.sub(rf"(?<![A-Za-z0-9])({words})(?![A-Za-z0-9])", lambda match: self._words[match[1]], text)

    def text(self, text: str) -> str:
        """Takes out what it knows to be personal. That is no allow-list, so it is only for `keeps_all`."""
        text = re.sub(_STANDARD_LIBRARY, "/python/", re.sub(_ENVIRONMENT, "/env/", text))
        text = re.sub(rf"(?<![\w.]){_PROGRAMS}", "/env/bin/", text)
        for folder in sorted(filter(lambda folder: len(folder) > 1, self._folders), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-])", self._folders[folder], text)
        return self._without_names(re.sub(_ADDRESS, "0.0.0.0", re.sub(_HOME, "~", text)))

    def source_file(self, path: str) -> str:
        """A library's file keeps its place in its package. Any other keeps only its name: folders can name a user."""
        if path.startswith(("<frozen ", "/python/")) or path in ("<string>", "<stdin>"):
            return path
        if installed := _INSTALLED.fullmatch(path):
            return f"/env/{installed[1]}" if installed[1] else f"/python/{installed[2]}"
        folder, name = posixpath.split(path)
        name = "<generated>" if path.startswith("<") else self._without_names(name)
        if folder.endswith("/bin"):
            return f"/env/bin/{name}"
        if folder in self._projects or not folder:
            return f"/project/{name}" if folder else name
        return f"/project/{self._aliases.setdefault(folder, f'folder{len(self._aliases) + 1}')}/{name}"

    def _frame_file(self, frame: Frame) -> str:
        is_checkout = frame.library and _TRAINING_STACK.fullmatch(frame.file) and not _INSTALLED.fullmatch(frame.file)
        if is_checkout:  # symptoms are told apart by these paths
            return f"/env/site-packages/{frame.library.replace('.', '/')}.py"
        return self.source_file(frame.file)

    def _value_name(self, name: str) -> str:
        """A variable's name is code. What follows it may be a dictionary's key, and so data."""
        variable, *keys = name.split(".")
        for place, key in enumerate(keys):
            if self._filter and key not in self._model_words and not _USUAL_KEYS.fullmatch(key):
                keys[place] = self._keys.setdefault(key, f"key{len(self._keys) + 1}")
        return ".".join([variable, *keys])

    def _message(self, kind: str, message: str) -> str:
        return self.text(message) if self._filter is None else self._filter(kind, message)

    def _problem(self, text: str) -> str:
        if self._filter is None:
            return self.text(text)
        if start := _PROBLEM_START.match(text):
            return start[0] + self._filter("", text[start.end() :])
        return text if text in _SYSTEM_ERRORS else self._filter("", text)

    def _saved_file(self, name: str) -> str:
        if self._filter is None:
            return self.text(name)
        return name if _WEIGHTS_FILE.fullmatch(name) else "a file"

    def _checkpoint_part(self, name: str) -> str:
        if self._filter is None:
            return self.text(name)
        return name if _CHECKPOINT_PART.fullmatch(name) else self._keys.setdefault(name, f"tag{len(self._keys) + 1}")

    def _prefix(self, prefix: str) -> str:
        """It comes from a file's keys."""
        words = prefix.rstrip(".").split(".")
        is_safe = all(word in self._model_words or word in _WRAPPER_NAMES for word in words)
        return prefix if is_safe or self._filter is None else "prefix."

    def _rewrite_frames(self, frames: list[Frame]) -> None:
        for frame in frames:
            frame.file = self._frame_file(frame)
            frame.flags = {self._value_name(name): flag for name, flag in frame.flags.items()}
            for tensor in frame.tensors:
                tensor.name = self._value_name(tensor.name)

    def _rewrite_error(self, error: ErrorSummary) -> None:
        error.message = self._message(error.type, error.message)
        self._rewrite_frames(error.frames)

    def rewrite(self, line: Line) -> None:
        """Changes one of WITH_FREE_TEXT in place."""
        if isinstance(line, tables.Site):
            self._rewrite_frames(line.frames)
        elif isinstance(line, notes.Partitioned):
            self._rewrite_frames(line.where.frames)
        elif isinstance(line, notes.Error):
            for error in (line, *line.earlier):
                self._rewrite_error(error)
            self._rewrite_frames(line.site.frames)
        elif isinstance(line, notes.Stall):
            for number, thread in enumerate(line.threads):
                thread.name = f"thread {number}" if number else "MainThread"
                self._rewrite_frames(thread.frames)
        elif isinstance(line, notes.Probe) and line.problem:
            line.problem = self._problem(line.problem)
        elif isinstance(line, notes.Impaired):
            line.reason = self._problem(line.reason)
        elif isinstance(line, Heartbeat) and line.impaired:
            line.impaired = self._problem(line.impaired)
        elif isinstance(line, notes.EmptySave) and line.path:
            line.path = self._saved_file(line.path)
        elif isinstance(line, notes.Checkpoint):
            line.tag = line.tag and self._checkpoint_part(line.tag)
            line.missing = list(map(self._checkpoint_part, line.missing))
            line.other_tags = list(map(self._checkpoint_part, line.other_tags))
        elif isinstance(line, notes.NotFinite):
            line.input = line.input and self._value_name(f"input.{line.input}").removeprefix("input.")
            if line.checkpoint:
                line.checkpoint.tag = self._checkpoint_part(line.checkpoint.tag)
        elif isinstance(line, notes.WeightsLoaded) and line.prefix_to_strip:
            line.prefix_to_strip = self._prefix(line.prefix_to_strip)

    def header(self, process: Process) -> Header:
        header = process.header
        variables = {name: self.text(value) for name, value in header.environment.items()}
        variables.pop("ZEROWATCH_RUN_ID", None)
        return replace(
            header,
            host=self._words.get(process.host, "host0"),
            launch=self._launches[header.launch],
            # So that the bundles of one job's hosts make one run again, and those of two jobs do not.
            run=f"bundle-{hashlib.sha256(header.run.encode()).hexdigest()[:8]}",
            machine=None,
            user=None,
            local="/local" if process.is_lagging_copy else None,
            program=self._without_names(header.program),
            cwd="/project",
            home="~",
            environment=variables,
            was_running=process.is_running,
        )

    def stack_dump(self, text: str) -> str:
        lines = []
        for line in text.splitlines():
            if frame := _DUMP_FRAME.fullmatch(line):
                lines.append(f'  File "{self.source_file(frame[1])}", line {frame[2]} in {frame[3]}\n')
            elif heading := _DUMP_HEADING.match(line):
                is_stack = not line.startswith("Fatal")
                lines.append(f"{heading[0].rstrip(' (')}{' (most recent call first):' if is_stack else ''}\n")
        return "".join(lines)

    def flight_record(self, text: str) -> str:
        try:
            entries = [{key: entry.get(key) for key in _FLIGHT_FIELDS} for entry in json.loads(text)["entries"]]
        except (ValueError, KeyError, TypeError, AttributeError):
            return ""
        return json.dumps({"entries": entries})
