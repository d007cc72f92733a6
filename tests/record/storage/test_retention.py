import os

import pytest

from tests.written import module_event, recorder_in
from zerowatch._format import notes
from zerowatch._format.header import Heartbeat
from zerowatch._format.liveness import machine_id, start_ticks
from zerowatch._record.storage.retention import prune


def launch(root, number, has_events=True, code=0, ended=None, **header):
    name = f"20260101-0000{number:02}-node-{number}"
    defaults = {"zerowatch": "0", "launch": name, "run": name, "started": 1000.0 + number, "machine": machine_id()}
    recorder = recorder_in(root, **{**defaults, "start_ticks": -1, **header})
    if has_events:
        recorder.emit(module_event(1))
    recorder.write_heartbeat(Heartbeat(time=ended or recorder.header.started, idle=0, events=0, ended=True))
    if code is not None:
        recorder.keep(notes.Exit(code=code))
    return root / name


def test_only_the_oldest_go_and_trivial_runs_push_out_no_real_one(tmp_path):
    folders = [launch(tmp_path, number, has_events=number < 4) for number in range(8)]
    prune(tmp_path / "current", keep=2)
    assert [folder.exists() for folder in folders] == [False, False, True, True] * 2


def test_a_run_on_many_hosts_counts_once(tmp_path):
    folders = [launch(tmp_path, number, rank=number % 3, world=3, run=f"job{number // 3}") for number in range(6)]
    prune(tmp_path / "current", keep=1)
    assert [folder.exists() for folder in folders] == [False] * 3 + [True] * 3


def test_it_spares_what_runs_what_was_renamed_and_what_it_did_not_write(tmp_path):
    running = launch(tmp_path, 0, pid=os.getpid(), start_ticks=start_ticks(os.getpid()))
    renamed = launch(tmp_path, 1).rename(tmp_path / "20260101-000001-keep-1")
    annotated = next(launch(tmp_path, 2).iterdir())
    (annotated / "thoughts.txt").write_text("mine")
    foreign = tmp_path / "20250101-000000-other-9" / "rank0"
    foreign.mkdir(parents=True)
    (foreign / "process.json").write_text("{}")
    launch(tmp_path, 3)
    prune(tmp_path / "current", keep=1)
    assert [len(list(folder.rglob("process.json"))) for folder in (running, renamed, foreign)] == [1, 1, 1]
    assert [path.name for path in annotated.iterdir()] == ["thoughts.txt"]


@pytest.mark.parametrize("code", [1, None], ids=["raised", "killed"])
def test_sound_runs_never_displace_a_failed_one(code, tmp_path):
    folders = [launch(tmp_path, number, code=0 if number else code) for number in range(5)]
    prune(tmp_path / "current", keep=2)
    assert [folder.exists() for folder in folders] == [True, False, False, True, True]


def test_a_run_has_failed_if_any_of_its_hosts_has(tmp_path):
    hosts = [launch(tmp_path, rank, code=rank, rank=rank, world=2, run="job") for rank in range(2)]
    launch(tmp_path, 2)
    prune(tmp_path / "current", keep=1)
    assert [folder.exists() for folder in hosts] == [True, True]


def test_age_counts_from_the_end(tmp_path):
    folders = [launch(tmp_path, number, code=1, ended=None if number else 2000.0) for number in range(4)]
    prune(tmp_path / "current", keep=2)
    assert [folder.exists() for folder in folders] == [True, False, False, True]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_another_users_runs_are_neither_deleted_nor_counted(tmp_path):
    folders = [launch(tmp_path, number) for number in range(5)]
    for folder in folders[1], folders[4]:
        os.chown(folder, 4242, 4242)
    prune(tmp_path / "current", keep=1)
    assert [folder.exists() for folder in folders] == [False, True, False, True, True]


def test_a_run_that_cannot_be_deleted_does_not_end_the_pruning(tmp_path):
    folders = [launch(tmp_path, number) for number in range(3)]
    (next(folders[1].iterdir()) / "copy").mkdir()
    prune(tmp_path / "current", keep=1)
    assert [folder.exists() for folder in folders] == [False, True, True]
