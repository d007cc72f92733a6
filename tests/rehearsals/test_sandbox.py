"""A rehearsal changes nothing of the user's, and leaves nothing behind."""

import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.rehearsals.workspace import environment, lay_out, rehearse
from zerowatch._experiment import sandbox

USER = 54321


def snapshot(*folders):
    paths = [path for folder in folders for path in folder.rglob("*")]
    return {path: (path.stat().st_mode, path.is_file() and path.read_bytes()) for path in paths}


def is_running(word):
    return subprocess.run(["pgrep", "-f", word], capture_output=True).returncode == 0


@pytest.mark.live
@pytest.mark.long
def test_a_loop_that_writes_deletes_and_connects_leaves_everything_untouched(tmp_path):
    work = lay_out(tmp_path / "work")
    elsewhere, scratch = tmp_path / "elsewhere", tmp_path / "scratch"
    elsewhere.mkdir()
    scratch.mkdir()
    (elsewhere / "result").write_text("old")
    before = snapshot(work, elsewhere, scratch)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        command = f"deepspeed --num_gpus 8 loop.py {listener.getsockname()[1]} {elsewhere}"
        done = rehearse(work, command, options=(), TMPDIR=str(scratch))
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    assert done.returncode == 0, done.story
    assert "[x] the rest of the script" in done.stdout
    assert "FusedAdam by a plain Adam" in " ".join(done.stdout.split())
    assert snapshot(work, elsewhere, scratch) == before
    assert not is_running("sleep 987.654")


@pytest.mark.parametrize("how", ["interrupted", "terminated", "out of time"])
def test_no_process_and_no_scratch_outlives_it(how, tmp_path):
    (scratch := tmp_path / "scratch").mkdir()
    seconds = f"876.{os.getpid()}{len(how)}{ord(how[0])}"
    (tmp_path / "job.sh").write_text(f"setsid sleep {seconds} & sleep {seconds}")
    words = ["zerowatch", "rehearse", "--minutes", "0.03" if how == "out of time" else "1", "--", "sh", "job.sh"]
    words = ["env", "--default-signal=INT", *words]  # a shell's background job ignores it
    process = subprocess.Popen(
        words, cwd=tmp_path, env=environment(scratch, TMPDIR=str(scratch)), stdout=subprocess.PIPE
    )
    while not is_running(f"sleep {seconds}"):
        assert process.poll() is None
        time.sleep(0.05)
    if how != "out of time":
        process.send_signal(signal.SIGINT if how == "interrupted" else signal.SIGTERM)
    assert process.wait(20) == {"interrupted": 130, "terminated": 143, "out of time": 2}[how]
    assert list(scratch.iterdir()) == []
    assert not is_running(f"sleep {seconds}")


def test_without_user_namespaces_it_refuses_and_names_the_flag(tmp_path):
    """The limit is set inside a namespace of the test's own, and holds only there."""
    script = "echo 0 > /proc/sys/user/max_user_namespaces && zerowatch rehearse -- touch made"
    done = subprocess.run(
        ["unshare", "-Ur", "sh", "-c", script], cwd=tmp_path, env=environment(tmp_path), capture_output=True, text=True
    )
    assert (done.returncode, "--unconfined" in done.stderr, (tmp_path / "made").exists()) == (2, True, False)


@pytest.mark.skipif(os.getuid() != 0 or not Path("/usr/bin/python3").exists(), reason="the other tests then show it")
def test_an_ordinary_user_is_confined_too():
    with tempfile.TemporaryDirectory() as name:
        os.chmod(name, 0o755)
        home = Path(name, "group", "user")  # below folders that are root's
        for folder in ("work", "layers", "scratch"):
            (home / folder).mkdir(parents=True)
        (home / "work" / "model").write_text("old")
        shutil.copyfile(sandbox.__file__, home / "sandbox.py")
        for path in (home, *home.rglob("*")):
            os.chown(path, USER, USER)
        command = ["/usr/bin/python3", home / "sandbox.py", home / "layers", home / "scratch", home / "work", "--"]
        job = ["sh", "-c", "echo new > model && mkdir out && cat model"]
        done = subprocess.run(
            [*command, *job],
            cwd=home / "work",
            user=USER,
            group=USER,
            capture_output=True,
            text=True,
            env={"PATH": "/usr/bin:/bin"},
        )
        assert (done.returncode, done.stdout) == (0, "new\n"), done.stderr
        assert [(path.name, path.read_text()) for path in (home / "work").iterdir()] == [("model", "old")]
