import os

from tests.written import all_codes, module_event, read_back, recorder_in
from zerowatch._format.header import Heartbeat
from zerowatch._record.storage.copier import Copy, copy_interval


def test_1024_ranks_open_under_200_files_a_second_on_shared_storage(tmp_path, monkeypatch):
    recorder, target = recorder_in(tmp_path / "local"), tmp_path / "shared" / "launch" / "rank0"
    copy = Copy(recorder.folder, target)
    opened, real_open = [], os.open
    monkeypatch.setattr(os, "open", lambda path, *args: opened.append(path) or real_open(path, *args))
    for step in range(1, 4):
        opened.clear()
        recorder.emit(module_event(step))
        recorder.set_step(step)
        recorder.write_heartbeat(Heartbeat(time=step, idle=0, events=step, ended=False))
        copy.update()
    assert 0 < 1024 * len(opened) / copy_interval(1024) < 200
    assert all_codes(read_back(tmp_path / "shared")) == [module_event(step) for step in range(1, 4)]
