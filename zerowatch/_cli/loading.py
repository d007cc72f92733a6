"""Reads a run's ranks ahead of their use: with progress, and on several cores if there are many."""

from __future__ import annotations

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from zerowatch._cli.progress import with_progress
from zerowatch._read.process import Process
from zerowatch._read.run import Run

_RANKS_PER_WORKER = 32
_MOST_WORKERS = 4
_RANKS_PER_TASK = 8


def _end_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _start_worker() -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent answers it
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _loaded(process: Process) -> Process:
    process.load()
    return process


@contextlib.contextmanager
def _pool(workers: int) -> Iterator[ProcessPoolExecutor]:
    others = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(workers, multiprocessing.get_context("fork"), _start_worker)
    try:
        yield pool
    finally:
        with contextlib.suppress(RuntimeError):
            pool.shutdown(cancel_futures=True)
        # A pool that could start only some of its processes or threads leaves those waiting, and the exit with them.
        for worker in set(multiprocessing.active_children()) - others:
            worker.kill()
            worker.join()


def _read_in_workers(run: Run, workers: int) -> None:
    with _pool(workers) as pool:
        loaded = pool.map(_loaded, run.processes, chunksize=_RANKS_PER_TASK)
        for rank, process in zip(with_progress(sorted(run.ranks), "reading ranks"), loaded, strict=True):
            process.share_rows()
            run.ranks[rank] = process


def read_ranks(run: Run) -> None:
    workers = min(len(run.ranks) // _RANKS_PER_WORKER, os.cpu_count() or 1, _MOST_WORKERS)
    # An open bundle cannot be handed to another process.
    if workers > 1 and all(isinstance(process.folder, Path) for process in run.processes):
        with contextlib.suppress(OSError, RuntimeError):  # a login node may limit processes
            _read_in_workers(run, workers)
    for process in with_progress(run.processes, "reading ranks"):
        process.load()
