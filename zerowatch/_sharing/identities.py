"""Stand-ins for a job's users, hosts and folders."""

from __future__ import annotations

import os
import posixpath
import re
import sys
from collections.abc import Sequence

from zerowatch._format.header import Header

ADDRESS = re.compile(r"\b(?!127\.)\d{1,3}(?:\.\d{1,3}){3}\b")
_ENVIRONMENT = r"(?<![\w.>])/[^\s\"':]*?/(?=(?:site|dist)-packages/|zerowatch/_)"
_STANDARD_LIBRARY = r"(?<![\w.>])/[^\s\"':]*?/lib/python3\.\d+/"
_PROGRAMS = r"/[^\s\"':]*?/bin/"
_HOME = r"(?:/home|/Users)/[^/\s\"':]+"
_INSTALLED = re.compile(r".*/((?:site|dist)-packages/.*|zerowatch/_[\w/]*\.py)")
_IN_PYTHON = re.compile(r"(?:.*/lib/python3\.\d+|/python)/((\w+)[\w/]*\.py)")
_TRAINING_STACK = re.compile(r".*?/((?:torch|deepspeed|transformers|accelerate|trl|peft|vllm)/[\w/]+\.py)")
_LOOPBACK = re.compile(r"127(\.\d{1,3}){3}")


class Identities:
    def __init__(self, headers: Sequence[Header]) -> None:
        addresses = [h.host for h in headers] + [h.environment.get("MASTER_ADDR", "") for h in headers]
        hosts = [host for host in dict.fromkeys(addresses) if host and not _LOOPBACK.fullmatch(host)]
        self._hosts = {host: f"host{number}" for number, host in enumerate(hosts)}
        self._words = {host.partition(".")[0]: alias for host, alias in self._hosts.items() if not host[0].isdigit()}
        self._words |= self._hosts
        users = {name for h in headers for name in (os.path.basename(h.home), h.user) if name}
        self._words |= dict.fromkeys(users - {"~"}, "user")
        words = "|".join(map(re.escape, sorted(self._words, key=len, reverse=True))) or "(?!)"
        self._any_word = re.compile(rf"(?<![A-Za-z0-9])({words})(?![A-Za-z0-9])")
        self._projects = {header.cwd or "" for header in headers}
        self._folders = {header.home: "~" for header in headers} | dict.fromkeys(self._projects, "/project")
        self._aliases: dict[str, str] = {}

    def host(self, name: str) -> str:
        if _LOOPBACK.fullmatch(name):
            return name
        return self._hosts.setdefault(name, f"host{len(self._hosts)}")

    def _without_names(self, text: str) -> str:
        return self._any_word.sub(lambda match: self._words[match[1]], text)

    def text(self, text: str) -> str:
        """Takes out what it knows to be personal. That is no allow-list, so it is only for `--keep-all`."""
        text = re.sub(_STANDARD_LIBRARY, "/python/", re.sub(_ENVIRONMENT, "/env/", text))
        text = re.sub(rf"(?<![\w.]){_PROGRAMS}", "/env/bin/", text)
        for folder in sorted(filter(lambda folder: len(folder) > 1, self._folders), key=len, reverse=True):
            text = re.sub(rf"(?<![\w.]){re.escape(folder)}(?![\w-])", self._folders[folder], text)
        return self._without_names(ADDRESS.sub("0.0.0.0", re.sub(_HOME, "~", text)))

    def source_file(self, path: str, library: str = "") -> str:
        """A library's file keeps its place in its package. Any other keeps only its name: folders can name a user."""
        if re.fullmatch(r"<(frozen [\w.]+|string|stdin)>", path):
            return path
        if installed := _INSTALLED.fullmatch(path):
            return f"/env/{installed[1]}"
        if (standard := _IN_PYTHON.fullmatch(path)) and standard[2] in sys.stdlib_module_names:
            return f"/python/{standard[1]}"
        if library and _TRAINING_STACK.fullmatch(path):  # a checkout; symptoms are told apart by these paths
            return f"/env/site-packages/{library.replace('.', '/')}.py"
        folder, name = posixpath.split(path)
        name = "<generated>" if path.startswith("<") else self._without_names(name)
        if folder.endswith("/bin"):
            return f"/env/bin/{name}"
        if folder in self._projects or not folder:
            return f"/project/{name}" if folder else name
        return f"/project/{self._aliases.setdefault(folder, f'folder{len(self._aliases) + 1}')}/{name}"
