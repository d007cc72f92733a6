"""A run as one zip file, with user names, hosts and home paths removed."""

from __future__ import annotations

import json
import os
import re
import zipfile
from pathlib import Path
from typing import Any

from zerowatch._recording import format as fmt
from zerowatch._recording.files import read_bytes
from zerowatch._recording.process import Process
from zerowatch._recording.run import Run

_ENVIRONMENT = r"(?<![\w.>])/[^\s\"':]*?/(?=(?:site|dist)-packages/|zerowatch/_)"
_STANDARD_LIBRARY = r"(?<![\w.>])/[^\s\"':]*?/lib/python3\.\d+/"
_PROGRAMS = r"/[^\s\"':]*?/bin/"
_HOME = r"(?:/home|/Users)/[^/\s\"':]+"
_ADDRESS = r"\b(?!127\.)\d{1,3}(?:\.\d{1,3}){3}\b"
# Only these are rewritten: elsewhere a word that matches a user or a host ("model", "train") is the name of code.
_FREE_TEXT_KEYS = ("file", "message", "cwd", "home", "program", "problem", "reason", "impaired", "path", "local")


class Anonymiser:
    def __init__(self, run: Run) -> None:
        headers = [process.header for process in (*run.processes, *run.launchers)]
        hosts = [header["host"] for header in headers] + [h.get("environment", {}).get("MASTER_ADDR") for h in headers]
        hosts = [host for host in dict.fromkeys(hosts) if host and not host.startswith("127.")]
        self._words = {host: f"host{number}" for number, host in enumerate(hosts)}
        self._words |= {host.partition(".")[0]: alias for host, alias in self._words.items() if not host[0].isdigit()}
        self._launches = {name: f"launch{n}" for n, name in enumerate(dict.fromkeys(h["launch"] for h in headers))}
        self._folders = {header.get("home", ""): "~" for header in headers} | {
            h.get("cwd", ""): "/project" for h in headers
        }
        self._words |= {os.path.basename(h["home"]): "user" for h in headers if len(h.get("home", "")) > 1}

    def text(self, text: str) -> str:
        text = re.sub(_STANDARD_LIBRARY, "/python/", re.sub(_ENVIRONMENT, "/env/", text))
        text = re.sub(rf"(?<![\w.]){_PROGRAMS}", "/env/bin/", text)
        for folder in sorted(filter(lambda folder: len(folder) > 1, self._folders), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-])", self._folders[folder], text)
        text = re.sub(_ADDRESS, "0.0.0.0", re.sub(_HOME, "~", text))
        if "/env/" in text and " " not in text:
            return text
        words = "|".join(map(re.escape, sorted(self._words, key=len, reverse=True)))
        return re.sub(rf"(?<![A-Za-z0-9])({words})(?![A-Za-z0-9])", lambda match: self._words[match[1]], text)

    def facts(self, value: Any, key: str = "") -> Any:
        if isinstance(value, dict):
            return {name: self.facts(item, name) for name, item in value.items()}
        if isinstance(value, list):
            return [self.facts(item, key) for item in value]
        return self.text(value) if isinstance(value, str) and key in _FREE_TEXT_KEYS else value

    def header(self, process: Process) -> fmt.Facts:
        header: fmt.Facts = self.facts(process.header)
        variables = {name: self.text(value) for name, value in header.get("environment", {}).items()}
        variables.pop("ZEROWATCH_RUN_ID", None)
        return header | {
            "host": self._words.get(process.host, "host0"),
            "launch": self._launches[header["launch"]],
            "run": "bundled",
            "machine": None,
            "environment": variables,
            "was_running": process.is_running,
        }

    def lines(self, data: bytes, header: fmt.Facts) -> bytes:
        rewritten = []
        for line in data.rstrip(b"\0").split(b"\n"):
            if parts := fmt.split_line(line.lstrip(b"\0")):
                number, kind, text = parts
                if kind == b"wandb":  # it names the user's account; the line stays, so that no note seems lost
                    line = fmt.encode_line(number, "removed", {})
                elif kind == b"process" or any(b'"%b"' % key.encode() in text for key in _FREE_TEXT_KEYS):
                    line = fmt.encode_line(
                        number, kind.decode(), header if kind == b"process" else self.facts(json.loads(text))
                    )
                rewritten.append(line.strip(b"\0\n") + b"\n")
            elif line:
                rewritten.append(b"damaged\n")
        return b"".join(rewritten)


def write_bundle(run: Run, target: Path) -> None:
    anonymiser = Anonymiser(run)
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED, compresslevel=9 if run.world < 16 else 1) as bundle:
        for number, process in enumerate((*run.processes, *run.launchers)):
            header = anonymiser.header(process)
            name = f"rank{process.rank}" if header["role"] == "rank" else f"launcher{number}"
            for file in (*fmt.FILES, fmt.COPY_FILE):
                if data := _rewrite(anonymiser, header, file, read_bytes(process.folder, file)):
                    bundle.writestr(f"{header['launch']}/{name}/{file}", data)


def _rewrite(anonymiser: Anonymiser, header: fmt.Facts, file: str, data: bytes) -> bytes:
    if file == fmt.HEADER_FILE:
        return json.dumps(header, indent=1).encode()
    if file == fmt.EVENTS_FILE:
        return data[: -(-len(data.rstrip(b"\0")) // fmt.EVENT.size) * fmt.EVENT.size]
    if file == fmt.NOTES_FILE:
        return anonymiser.lines(data, header).ljust(len(data), b"\0")
    if file in (fmt.JOURNAL_FILE, fmt.STATUS_FILE, fmt.COPY_FILE):
        return anonymiser.lines(data, header)
    return "".join(map(anonymiser.text, data.decode(errors="replace").splitlines(keepends=True))).encode()
