import subprocess
import sys

import pytest

from tests import jobs
from tests.expectations import stored


def test_the_story_names_module_steps_line_and_fix():
    done = jobs.zerowatch("explain", stored("short_window"))
    text = " ".join(done.stdout.split())
    assert done.returncode == 1
    assert text.startswith("zerowatch: error[short-accumulation-window]")
    for part in ("is model.embed_tokens", "Trainer went on to step 3, and DeepSpeed stayed at step 2", "--> train.py:"):
        assert part in text


def test_a_sound_run_exits_0():
    done = jobs.zerowatch("explain", stored("healthy_sft"))
    assert done.returncode == 0
    assert "completed (2 ranks, step 6); no fault found" in done.stdout


def test_of_several_runs_it_takes_the_latest_and_says_so():
    both = [stored("gather_int"), stored("gather_int", fixed=True)]
    assert "run 2 of 2" in jobs.zerowatch("explain", *both).stdout
    assert [jobs.zerowatch("explain", *both, "--run", number).returncode for number in (1, 2, 3)] == [1, 0, 2]


@pytest.mark.parametrize(("path", "message"), [("absent", "does not exist"), (".", "ZEROWATCH=1")])
def test_unreadable_input_exits_2_with_one_line(path, message, tmp_path):
    done = jobs.zerowatch("explain", path, cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


def test_it_imports_no_torch():
    code = (
        "import sys; from zerowatch._cli import main; main(['explain', sys.argv[1]]); "
        "sys.exit(bool({'torch', 'deepspeed', 'pandas'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code, stored("gather_int")], capture_output=True).returncode == 0
