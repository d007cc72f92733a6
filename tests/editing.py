"""Variations on stored recordings, for situations that gloo on one machine cannot produce. These are simulations."""

import json
import zipfile

from tests.expectations import stored
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._format import layout
from zerowatch._read.lines import read_lines
from zerowatch._read.run import find_runs


def unpack(name, folder, fixed=False):
    """The folder of each rank."""
    zipfile.ZipFile(stored(name, fixed)).extractall(folder)
    return sorted(folder.glob("*/rank*"))


def diagnose(*paths):
    return diagnose_run(find_runs(paths)[-1])


def raw_line(number, kind, facts):
    return layout.join_line(number, kind, json.dumps(facts, separators=(",", ":")))


def rewrite(process, change):
    """`change(kind, facts)` returns the facts to keep, or None to drop the line."""
    for name in (layout.JOURNAL_FILE, layout.NOTES_FILE, layout.STATUS_FILE):
        if (process / name).exists():
            data = (process / name).read_bytes()
            rows = filter(None, map(layout.split_line, data.rstrip(b"\0").split(b"\n")))
            changed = ((number, kind.decode(), change(kind.decode(), json.loads(text))) for number, kind, text in rows)
            lines = b"".join(raw_line(*row) for row in changed if row[2] is not None)
            (process / name).write_bytes(lines.ljust(len(data), b"\0") if name == layout.NOTES_FILE else lines)


def hang_under_nccl(process, events, stack=()):
    """Make it a live rank of an NCCL job whose CPU came to block after that many events."""

    def change(kind, facts):
        if kind == "process":
            return {**facts, "was_running": True}
        if kind == "group":
            return {**facts, "backend": "nccl"}
        if kind == "status":
            return {**facts, "idle": 200, "events": events}
        reach = facts["events"][1] if kind == "chapter" else facts.get("event", 0)
        return None if reach > events or kind == "exit" else facts

    rewrite(process, change)
    for name in (layout.FLIGHT_FILE, layout.EXIT_CODE_FILE):
        (process / name).unlink(missing_ok=True)
    ring = process / layout.EVENTS_FILE
    ring.write_bytes(ring.read_bytes()[: (events + 1) * layout.EVENT.size])
    last = read_lines(process, layout.NOTES_FILE).newest
    stall = {"idle": 200, "event": events, "step": 0, "time": 0, "threads": [{"name": "MainThread", "frames": stack}]}
    with (process / layout.JOURNAL_FILE).open("ab") as journal:
        journal.write(raw_line(last + 1, "stall", stall))
    for launcher in process.parent.glob("launcher*"):
        rewrite(launcher, lambda kind, facts: None if kind in ("child-end", "child-signal") else facts)
