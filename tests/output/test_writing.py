"""A command that writes a file harms none of the user's."""

import os
import shutil
import stat
import threading

import pytest

from tests import jobs
from tests.editing import unpack
from tests.expectations import stored
from zerowatch._cli import main
from zerowatch._cli.common import writing

DEFAULTS = [("bundle", "run.zip"), ("export", "trace.json"), ("report", "report.html")]
NAMED = [("bundle", "out.zip"), ("export", "out.json"), ("report", "out.md")]
SOURCE = str(stored("gather_int"))


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("zerowatch._output.pictures.drawing.can_draw", lambda: False)


@pytest.mark.parametrize("command", [["bundle"], ["bundle", "-o", "link"], ["export", "-o", "./run.zip"]])
def test_the_input_is_never_replaced(command, tmp_path):
    shutil.copy(SOURCE, "run.zip")
    os.symlink("run.zip", "link")
    assert main([*command, "run.zip"]) == 2
    assert (tmp_path / "run.zip").read_bytes() == stored("gather_int").read_bytes()


def test_a_file_of_a_recording_is_never_replaced(tmp_path):
    journal = unpack("gather_int", tmp_path / "run")[0] / "journal"
    before = journal.read_bytes()
    assert main(["bundle", "run", "-o", str(journal)]) == 2
    assert journal.read_bytes() == before


@pytest.mark.parametrize(("command", "name"), DEFAULTS)
def test_a_default_name_replaces_only_the_commands_own_file(command, name, tmp_path):
    theirs = '{"displayTimeUnit":"ms","traceEvents":[]}'
    (tmp_path / name).write_text(theirs)
    assert main([command, SOURCE]) == 2
    assert (tmp_path / name).read_text() == theirs
    assert main([command, SOURCE, "-o", f"./{name}"]) == 0
    assert main([command, SOURCE]) == 0
    assert os.listdir() == [name]


def test_the_default_name_keeps_another_runs_bundle(tmp_path):
    shutil.copy(stored("sigkill"), "run.zip")
    assert main(["bundle", SOURCE]) == 2
    assert (tmp_path / "run.zip").read_bytes() == stored("sigkill").read_bytes()


@pytest.mark.parametrize(("command", "name"), NAMED)
def test_links_and_modes_stay(command, name, tmp_path):
    real = tmp_path / "real"
    real.touch(0o600)
    os.link(real, "hard")
    os.symlink(real, name)
    assert main([command, SOURCE, "-o", name]) == 0
    assert (os.path.islink(name), stat.S_IMODE(real.stat().st_mode)) == (True, 0o600)
    assert os.path.getsize("hard") > 100


@pytest.mark.parametrize(("command", "name"), NAMED)
def test_a_pipe_is_written_to(command, name, tmp_path):
    os.mkfifo(name)
    received = []
    reader = threading.Thread(target=lambda: received.append((tmp_path / name).read_bytes()), daemon=True)
    reader.start()
    assert main([command, SOURCE, "-o", name]) == 0
    reader.join(5)
    assert (tmp_path / name).is_fifo()
    assert len(received[0]) > 100


def test_a_device_stays_a_device(tmp_path):
    try:
        os.mknod("null", stat.S_IFCHR | 0o600, os.makedev(1, 3))
        (tmp_path / "null").write_text("")
    except PermissionError:
        pytest.skip("this user cannot make a device node here")
    assert main(["export", SOURCE, "-o", "null"]) == 0
    assert (tmp_path / "null").is_char_device()


def test_standard_output_gets_the_file_and_nothing_else(tmp_path):
    os.symlink("/proc/self/fd/1", "out")
    done = jobs.zerowatch("export", SOURCE, "-o", "out", cwd=tmp_path)
    assert (done.stdout[-3:], "wrote out" in done.stderr) == ("]}\n", True)


def test_an_interrupted_command_leaves_the_old_file(tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(KeyboardInterrupt), writing("out") as path:
        path.write_text("half")
        raise KeyboardInterrupt
    assert (os.listdir(), (tmp_path / "out").read_text()) == (["out"], "old")
