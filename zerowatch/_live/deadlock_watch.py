"""The subprocess that looks for a deadlock while a rank stands still. Only one of a job's reads the ranks' pauses."""

from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Iterator
from pathlib import Path

from zerowatch._console import say
from zerowatch._format import layout
from zerowatch._record.explainer import Request
from zerowatch._record.storage.claims import Claim, claim, claim_stem, is_proved, proof_file
from zerowatch._record.storage.files import read_header
from zerowatch._settings import Settings

_FILES_A_SECOND = 256


def _turns(request: Request, folder: Path, world: int) -> Iterator[None]:
    """For as long as the rank that started this process is in the same pause. `folder` is where that rank writes."""
    parent = os.getppid()
    pause = (folder / layout.PAUSE_FILE).read_bytes()
    while pause and os.getppid() == parent and (folder / layout.PAUSE_FILE).read_bytes() == pause:
        yield
        time.sleep(max(0.5, world / _FILES_A_SECOND, (time.time() - request.since) / 30))


def _report(request: Request, tokens: list[str]) -> bool:
    """Whether it has printed the verdict."""
    from zerowatch._live.verdict import answer

    shared = request.claims_folders[-1]
    turn = claim(shared, request.run, "deadlock", request.since)
    if not turn.is_mine:
        return False
    if answer(request) is None:
        turn.path.unlink()
        return False
    if Settings.from_environment().guards:
        say(f"the deadlock is proved, so ZEROWATCH_GUARD ends the job, with exit code {layout.GUARD_EXIT_CODE}")
    claim(shared, request.run, "stall", request.since).close(has_reported=True)  # there will be no more to say then
    turn.close(has_reported=True)
    proof_file(shared, request.run).write_text("\n".join(tokens))
    return True


def _look(request: Request, held: list[Claim]) -> bool:
    from zerowatch._diagnose.model.deadlock import DeadlockWatch

    own = request.claims_folders[0]
    shared = request.claims_folders[-1]
    name = Path(request.place).name
    folder = Path(request.place) if own == shared else own.parent / name
    watch = DeadlockWatch(request.launch, name, Settings.from_environment().guards)
    has_spoken = False
    for _ in _turns(request, folder, read_header(folder).world):
        if own != shared and not held and (turn := claim(shared, request.run, "watcher", request.since)).is_mine:
            held.append(turn)
        if (own == shared or held) and watch.has_new_proof():
            has_spoken |= _report(request, watch.tokens())
        if is_proved(shared, request.run, request.pause):
            if own != shared:  # which tells this host's ranks
                proof_file(own, request.run).write_bytes(proof_file(shared, request.run).read_bytes())
            break
    return has_spoken


def keep_looking(request: Request) -> bool:
    """Whether it has printed a verdict."""
    has_spoken = False
    held: list[Claim] = []
    with contextlib.suppress(OSError, ValueError, TypeError):  # the report of the stall will still come
        has_spoken = _look(request, held)
    # So that a rank which still waits can take over.
    own = request.claims_folders[0].glob(f"{claim_stem(request.run, 'watcher')}.*")
    with contextlib.suppress(OSError):
        for path in (*own, *(turn.path for turn in held)):
            path.unlink(missing_ok=True)
    return has_spoken
