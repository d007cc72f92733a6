import errno
import os

import pytest

from tests.simulated import replicated
from zerowatch._cli import loading
from zerowatch._diagnose.diagnose import diagnose_run
from zerowatch._read.run import find_runs


def refuse():
    raise OSError(errno.EAGAIN, "no more processes")


@pytest.mark.parametrize("can_fork", [True, False])
def test_workers_change_nothing_in_the_diagnosis(can_fork, tmp_path, monkeypatch):
    folder = replicated("vision_skipped_3", tmp_path, 64)
    (alone,), (run,) = find_runs([folder]), find_runs([folder])
    monkeypatch.setattr(os, "cpu_count", lambda: 2)
    if not can_fork:
        monkeypatch.setattr(os, "fork", refuse)
    unread = run.first
    loading.read_ranks(run)
    assert (run.first is not unread) == can_fork
    assert diagnose_run(run).as_json() == diagnose_run(alone).as_json()
