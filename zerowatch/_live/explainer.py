"""The subprocess through which a job explains itself on its own console. It is silent about a sound run.

Every failing or stalled rank starts one. They settle which is to speak before they import the reader.
"""

from __future__ import annotations

import contextlib
import json
import sys
import time
from pathlib import Path

from zerowatch._format.layout import EXIT_CODE_FILE
from zerowatch._live.deadlock_watch import keep_looking
from zerowatch._record.explainer import HAS_SPOKEN, Request
from zerowatch._record.storage.claims import Claim, claim_turn

_SETTLE_SECONDS = 3  # for the other ranks' watchdogs to take their stacks too
_EXIT_SECONDS = 30
_PATIENCE = {"stall": 60, "failure": 15}  # a failing rank waits for the one that speaks, or the launcher would stop it


def _exit_code(folder: Path) -> bytes:
    """Empty if it does not come: only glibc writes it."""
    deadline = time.monotonic() + _EXIT_SECONDS
    while time.monotonic() < deadline:
        with contextlib.suppress(OSError):
            if code := (folder / EXIT_CODE_FILE).read_bytes():
                return code
        time.sleep(0.1)
    return b""


def main() -> None:
    request = Request(**json.loads(sys.argv[1]))
    if request.trigger == "deadlock":
        sys.exit(HAS_SPOKEN if keep_looking(request) else 0)
    if request.after_exit and _exit_code(Path(request.place)) == b"\0":
        return
    trigger = "stall" if request.trigger == "stall" else "end"
    held: list[Claim] = []
    for folder in request.claims_folders:
        with contextlib.suppress(OSError):  # better said twice than never
            turn = claim_turn(folder, request.run, trigger, request.since, _PATIENCE[request.trigger])
            if turn is None:
                for claim in held:
                    claim.close(has_reported=request.trigger == "failure")
                return
            held.append(turn)
    if request.trigger == "stall":
        time.sleep(_SETTLE_SECONDS)
    from zerowatch._live.verdict import answer

    said = answer(request)
    for claim in held:
        with contextlib.suppress(OSError):
            claim.close(has_reported=said is not None or request.trigger == "failure")
    if said is not None and request.trigger == "stall":
        sys.exit(HAS_SPOKEN)
