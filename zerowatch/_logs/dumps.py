"""Reads the stacks that py-spy and faulthandler print."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Any

from zerowatch._logs.transcript import Frame

_TOKEN = re.compile(
    r"Process (?P<pid>\d{1,9}): (?=[^\n]*\nPython v)"
    r"|(?P<note>zerowatch attach: )(?:rank (?P<rank>\d{1,6}) of (?P<world>\d{1,6}) )?on (?P<host>[\w.-]{1,100})"
    r"(?P<moves>, moving)?"
    r"|(?P<current>Current t|T)hread (?P<id>0x[0-9a-f]{1,16})(?: \[[^]\n]{0,40}\])? \(most recent call first\):"
    r'|Thread (?P<spied>0x[0-9A-Fa-f]{1,16}|\d{1,20})(?: \((?:idle|active)(?:\+gil)?\)|(?=: "|\n))'
    r'|File "(?P<file>[^"\n]{1,400})", line (?P<line>\d{1,7}) in (?P<function><\w+>|\w+)'
    r"|(?<!\S)(?P<spied_function>[\w.<>]{1,300}) \((?P<spied_file>[^()\n]{1,400}):(?P<spied_line>\d{1,7})\)"
    r"|(?:sub_module|current_submodule): <(?P<module>\w{1,100}) at 0x"
    r"|(?P<fatal>Fatal Python error:)"
)
_LANDMARKS = ("(most recent call first)", "\nPython v", " (idle)", " (active")
_MOST_FRAMES = 2000


@dataclass
class Dump:
    """One process, at one moment."""

    key: str  # the same for later dumps of that process
    position: int
    rank: int | None = None
    world: int | None = None
    host: str | None = None
    pid: int | None = None
    threads: list[list[Frame]] = field(default_factory=list)  # each innermost first
    module: str | None = None  # the class whose weights ZeRO-3 is fetching
    is_of_py_spy: bool = False
    is_moving: bool = False
    crashed: list[Frame] | None = None  # the thread that got a fatal signal


def _is_main(thread: list[Frame]) -> bool:
    return bool(thread) and thread[-1][2] in ("<module>", "_run_module_as_main")


def find_dumps(text: str, rank: int | None, writer: str) -> list[Dump]:
    if not any(landmark in text for landmark in _LANDMARKS):
        return []
    dumps: list[Dump] = []
    dump: Dump | None = None
    seen: set[str] = set()  # faulthandler marks no beginning. It prints each thread once, and the main one last
    is_fatal = False
    for token in _TOKEN.finditer(text):
        if token["fatal"]:
            dump = None
            is_fatal = True
        elif token["pid"]:
            dump = Dump(f"{writer} {token['pid']}", token.start(), rank, pid=int(token["pid"]), is_of_py_spy=True)
            dumps.append(dump)
        elif token["id"]:
            if dump is None or dump.is_of_py_spy or token["id"] in seen or _is_main(dump.threads[-1]):
                dumps.append(dump := Dump("", token.start(), rank, crashed=[] if is_fatal else None))
                seen = set()
                is_fatal = False
            seen.add(token["id"])
            dump.key = f"{writer} {token['id']}"
            dump.threads.append([])
            if token["current"] != "T" and dump.crashed is not None:
                dump.crashed = dump.threads[-1]
        elif token["spied"] and dump is None:  # a paste that has lost its heading
            dumps.append(dump := Dump(writer, token.start(), rank, threads=[[]], is_of_py_spy=True))
        elif dump:
            _add(dump, token)
    return [dump for dump in dumps if any(dump.threads)]


def _add(dump: Dump, token: re.Match[str]) -> None:
    if token["note"]:
        dump.host = token["host"]
        dump.is_moving = bool(token["moves"])
        dump.key = f"{dump.host} {dump.pid}"
        if token["rank"]:
            dump.rank = int(token["rank"])
            dump.world = int(token["world"]) or None
    elif token["spied"]:
        dump.threads.append([])
    elif token["module"]:
        dump.module = dump.module or token["module"]
    elif not dump.threads or len(dump.threads[-1]) >= _MOST_FRAMES:
        return
    elif token["file"] and not dump.is_of_py_spy:
        dump.threads[-1].append((token["file"], int(token["line"]), token["function"]))
    elif token["spied_file"] and dump.is_of_py_spy:
        function = token["spied_function"].rpartition(".")[2]  # newer releases qualify it
        dump.threads[-1].append((token["spied_file"], int(token["spied_line"]), function))


def py_spy_text(threads: list[dict[str, Any]], note: str = "") -> str:
    """The output of `py-spy dump --json` as it prints without that flag. Of the locals, only a module's class stays."""
    lines: list[str] = []
    pid = None
    for thread in threads:
        if not isinstance(thread.get("frames"), list) or "pid" not in thread:
            return ""
        if not lines or thread["pid"] != pid:
            pid = thread["pid"]
            lines += [f"Process {pid}: python", "Python v3", note]
        lines.append("Thread 0 (idle)")
        for frame in (frame for frame in thread["frames"] if isinstance(frame, dict)):
            lines.append(f"    {frame.get('name')} ({frame.get('filename')}:{frame.get('line')})")
            if module := re.search(r"'sub_module', [^{}]*'repr': '(<\w+ at 0x)", str(frame.get("locals"))):
                lines.append(f"        sub_module: {module[1]}>")
    return "\n".join(lines)
