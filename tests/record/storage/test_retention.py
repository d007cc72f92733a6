import os

from tests.written import module_event, recorder_in
from zerowatch._format.liveness import machine_id, start_ticks
from zerowatch._record.storage.retention import prune


def launch(root, number, has_events=True, **header):
    name = f"20260101-0000{number:02}-node-{number}"
    defaults = {"zerowatch": "0", "launch": name, "run": name, "started": 1000.0 + number, "machine": machine_id()}
    recorder = recorder_in(root, **{**defaults, "start_ticks": -1, **header})
    if has_events:
        recorder.emit(module_event(1))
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
