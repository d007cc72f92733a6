"""Each way in and each launcher records, and leaves the losses as they were, bit for bit."""

import subprocess
import sys

import pytest

from tests import jobs
from tests.expectations import check_sound
from zerowatch._format import notes
from zerowatch._read.run import find_runs

pytestmark = [pytest.mark.live, pytest.mark.long]
OFF = {"ZEROWATCH": None}


def accelerate():
    options = ["--use_deepspeed", "--num_processes=2", "--num_machines=1", "--main_process_ip=127.0.0.1"]
    return ["accelerate", "launch", *options, f"--main_process_port={jobs.free_port()}"]


def deepspeed():
    return ["deepspeed", "--num_accelerators=2", "--master_addr=127.0.0.1", f"--master_port={jobs.free_port()}"]


def wrapped():
    return ["zerowatch", "run", "--", *jobs.torchrun()]


@pytest.fixture(scope="module")
def unwatched(tmp_path_factory):
    job = jobs.run(tmp_path_factory.mktemp("off"), "losses.py", [*jobs.torchrun(), "train.py"], OFF)
    assert job.process.returncode == 0, job.console
    assert len(job.losses) == 8
    return job


def test_unset_imports_nothing_and_writes_nothing(unwatched):
    assert unwatched.console.count("IMPORTED False") == 2
    assert not unwatched.recording.exists()


WAYS = {
    "torchrun": (jobs.torchrun, [], {}),
    "accelerate": (accelerate, [], {}),
    "deepspeed": (deepspeed, [], {}),
    "run": (wrapped, [], OFF),
    "callback": (jobs.torchrun, ["--callback"], OFF),
    "install": (jobs.torchrun, ["--install"], OFF),
    "all-at-once": (wrapped, ["--callback", "--install"], {}),
}


def each_way(*in_ci):
    return [pytest.param(way, marks=[pytest.mark.slow] * (way not in in_ci)) for way in WAYS]


@pytest.mark.parametrize("way", each_way("accelerate", "all-at-once"))
def test_same_losses(way, unwatched, tmp_path):
    launcher, flags, env = WAYS[way]
    job = jobs.run(tmp_path, "losses.py", [*launcher(), "train.py", *flags], env)
    assert job.process.returncode == 0, job.console
    assert job.losses == unwatched.losses
    assert "zerowatch:" not in job.console
    check_sound(jobs.explain(job.recording))
    (run,) = find_runs([job.recording])
    assert [(p.rank, p.stream.tail.step, len(p.pinned(notes.Trainer))) for p in run.processes] == [(0, 4, 1), (1, 4, 1)]
    assert [p.has_probe("modules") for p in run.processes] == [True, True]


@pytest.mark.parametrize("way", each_way("callback"))
def test_failure_is_explained_once_after_the_tracebacks(way, tmp_path):
    launcher, flags, env = WAYS[way]
    job = jobs.run(tmp_path, "losses.py", [*launcher(), "train.py", "--fail", *flags], env)
    assert job.process.returncode == 1
    assert job.console.count("zerowatch: error[non-tensor-gather]") == 1
    before, _, after = job.console.partition("zerowatch: error")
    assert before.count("TypeError: 'int' object is not iterable") == 2
    assert "zerowatch/_record" not in before
    if way not in ("callback", "install"):  # there the launcher is not hooked, and adds its own report
        assert after.splitlines()[-1].startswith("zerowatch: to read this again")


@pytest.mark.slow
def test_stage_2_records_trainer_facts_and_says_so(tmp_path):
    job = jobs.run(tmp_path, "losses.py", [*jobs.torchrun(), "train.py", "--stage=2", "--fail"])
    assert job.console.count("this engine runs ZeRO stage 2") == 1
    report = jobs.explain(job.recording)
    assert (report["findings"][0]["cause"], report["findings"][0]["step"]) == ("non-tensor-gather", 2)
    assert report["findings"][1]["summary"] == "no ZeRO-3 here: DeepSpeed ran ZeRO stage 2"


@pytest.mark.slow
def test_a_worker_that_fails_before_importing_torch_is_recorded(tmp_path):
    (tmp_path / "early.py").write_text("\nraise KeyError('setting')\n")
    job = jobs.run(tmp_path, None, [*jobs.torchrun(1), "early.py"])
    (finding,) = jobs.explain(job.recording)["findings"]
    assert (finding["error"], finding["sites"][0]["frames"][0]["line"]) == ("KeyError: 'setting'", 2)


@pytest.mark.parametrize("value", ["", "0", "false", "OFF"])
def test_off_values(value):
    code = "import sys; print('zerowatch' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], env={"ZEROWATCH": value}) == b"False\n"


def test_an_unrelated_process_loads_only_the_hook(tmp_path):
    code = "import sys; print(*sorted(name for name in sys.modules if 'zerowatch' in name))"
    loaded = subprocess.check_output([sys.executable, "-c", code], env={"ZEROWATCH": "1"}, cwd=tmp_path, text=True)
    assert loaded.split() == ["zerowatch", "zerowatch._boot", "zerowatch._imports"]
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("script", "code"), [("exit 7", 7), ("kill -TERM $$", -15)])
def test_run_ends_as_its_command_does(script, code, tmp_path):
    done = jobs.zerowatch("run", "--", "sh", "-c", script, cwd=tmp_path)
    assert done.returncode == code
    assert "nothing was recorded" in done.stderr


@pytest.mark.slow
def test_demo(tmp_path):
    job = jobs.run(tmp_path, None, ["zerowatch", "demo"], OFF)
    assert job.process.returncode == 0, job.console
    broken, _, fixed = job.console.partition("3 of 3")
    assert "the rehearsal found a fault" in broken
    assert "zerowatch: error[gather-while-active]" in broken
    assert "no fault found" in fixed
