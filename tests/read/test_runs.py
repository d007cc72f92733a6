import json

import pytest

from tests.written import recorder_in
from zerowatch._errors import UnreadableInput
from zerowatch._read.run import find_runs


def pids(runs):
    return [[process.header.pid for process in run.processes] for run in runs]


def test_hosts_with_one_key_and_overlapping_lives_are_one_run(tmp_path):
    recorder_in(tmp_path, 0, 2, launch="a", started=1000.0)
    recorder_in(tmp_path, 1, 2, launch="b", started=1003.0)
    assert pids(find_runs([tmp_path])) == [[100, 101]]
    assert pids(find_runs([tmp_path / "b"])) == [[100, 101]]


def test_a_key_used_again_later_is_another_run(tmp_path):
    recorder_in(tmp_path, 0, 2, launch="a", started=1000.0)
    recorder_in(tmp_path, 1, 2, launch="b", started=9000.0)
    runs = find_runs([tmp_path])
    assert pids(runs) == [[100], [101]]
    assert [run.missing for run in runs] == [[1], [0]]


def test_restarts_stay_apart_even_when_a_rank_is_missing(tmp_path):
    recorder_in(tmp_path, 0, 2, pid=1, started=1000.0)
    for rank, pid in ((1, 2), (0, 3)):
        recorder_in(tmp_path, rank, 2, pid=pid, started=1000.0 + pid, environment={"TORCHELASTIC_RESTART_COUNT": "1"})
    assert pids(find_runs([tmp_path])) == [[1], [3, 2]]


def test_a_newer_format_is_refused(tmp_path):
    header = recorder_in(tmp_path).folder / "process.json"
    header.write_text(json.dumps({"format": 99}))
    with pytest.raises(UnreadableInput, match=r"format 99.*Upgrade zerowatch"):
        find_runs([tmp_path])
