import errno
import multiprocessing
import os
import threading

import pytest

from tests.simulated import replicated
from zerowatch._cli import loading
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._format import layout
from zerowatch._read.run import find_runs


def limited(function, most, error):
    calls = []

    def call(*args):
        calls.append(args)
        if len(calls) > most:
            raise error
        return function(*args)

    return call


@pytest.mark.parametrize(("forks", "threads"), [(9, 9), (0, 9), (1, 9), (9, 0)])
def test_workers_change_nothing_in_the_diagnosis_and_none_is_left(forks, threads, tmp_path, monkeypatch):
    folder = replicated("vision_skipped_3", tmp_path, 4)
    (alone,), (run,) = find_runs([folder]), find_runs([folder])
    (run.ranks[3].folder / layout.STATUS_FILE).unlink()
    monkeypatch.setattr(loading, "_RANKS_PER_WORKER", 1)
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    monkeypatch.setattr(os, "fork", limited(os.fork, forks, OSError(errno.EAGAIN, "no more processes")))
    monkeypatch.setattr(threading.Thread, "start", limited(threading.Thread.start, threads, RuntimeError("no thread")))
    unread = run.first
    loading.read_ranks(run)
    assert (run.first is not unread) == (forks == threads)
    assert multiprocessing.active_children() == []
    assert [process.has_heartbeat for process in run.processes] == [True, True, True, False]
    assert diagnose_run(run).as_json() == diagnose_run(alone).as_json()
