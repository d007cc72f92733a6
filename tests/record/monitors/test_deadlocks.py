"""A proved deadlock is explained within 15 s, and with the guard ended. A slow job is left alone."""

import random
import re
import time

import pytest

from tests import jobs
from zerowatch._format.layout import GUARD_EXIT_CODE
from zerowatch._read.run import find_runs

pytestmark = [pytest.mark.live, pytest.mark.long]
SCRIPT = jobs.TESTS / "scenarios" / "pauses.py"
HEALTHY = ("long-save", "slow-start", "long-evaluation", "stopped", "other-order")


def last_pause(console):
    return max(map(float, re.findall(r"PAUSES at ([\d.]+)", console)))


def ranks(tmp_path, hosts=1):
    envs = jobs.rank_envs(ZEROWATCH_GUARD=1)
    if hosts > 1:  # each copies its recording to the shared folder, and settles its claims apart
        envs = [env | {"ZEROWATCH_LOCAL_DIR": tmp_path / f"host{env['RANK']}"} for env in envs]
    return envs


@pytest.mark.parametrize(
    ("kind", "hosts", "codes"),
    [
        pytest.param("other-groups", 1, [GUARD_EXIT_CODE] * 2, marks=pytest.mark.slow),
        ("late-mismatch", 2, [GUARD_EXIT_CODE] * 2),
        pytest.param("hears-late", 2, [GUARD_EXIT_CODE] * 2, marks=pytest.mark.slow),
        pytest.param("exits", 1, [GUARD_EXIT_CODE, 0], marks=pytest.mark.slow),
        ("killed", 1, [GUARD_EXIT_CODE, -9]),
    ],
)
def test_the_guard_ends_a_deadlock(kind, hosts, codes, warm, tmp_path):
    warm.start(SCRIPT, tmp_path, [kind, "9"], ranks(tmp_path, hosts))
    assert warm.wait() == codes, (tmp_path / "console.log").read_text()[-3000:]
    console = (tmp_path / "console.log").read_text()
    assert time.time() - last_pause(console) < 20
    (cause,) = re.findall(r"zerowatch: error\[([\w-]+)", console)
    assert console.count("ZEROWATCH_GUARD ends the job") == 1
    top = jobs.explain(tmp_path / "zerowatch-runs")["findings"][0]
    assert top["cause"] == cause and "ZEROWATCH_GUARD ended the job" in top["evidence"][-1]


@pytest.mark.slow
def test_torchrun_exits_with_the_guards_code(tmp_path):
    command = [*jobs.torchrun(), "train.py", "other-groups", "0"]
    job = jobs.run(tmp_path, "pauses.py", command, {"PG_TIMEOUT": 600, "ZEROWATCH_GUARD": 1})
    assert job.process.returncode == GUARD_EXIT_CODE, job.console[-3000:]


@pytest.mark.slow
def test_a_slow_job_outlives_the_deadlock_of_another_with_its_name(warm, tmp_path):
    shared = {"ZEROWATCH_GUARD": 1, "ZEROWATCH_RUN_ID": "sweep", "ZEROWATCH_DIR": tmp_path / "runs"}
    command = [*jobs.torchrun(), "train.py", "other-groups", "0"]
    with jobs.start(tmp_path / "stuck", "pauses.py", command, {"PG_TIMEOUT": 600, **shared}) as stuck:
        stuck.wait_for("PAUSES")
        warm.start(SCRIPT, tmp_path, ["long-evaluation", "16"], jobs.rank_envs(**shared))
        assert (warm.wait(), stuck.wait(60)) == ([0, 0], GUARD_EXIT_CODE)


@pytest.mark.parametrize("kind", ["caught", "renumbered"])
def test_a_rank_whose_counts_would_mislead_gives_none(kind, warm, tmp_path):
    warm.start(SCRIPT, tmp_path, [kind, "0"], jobs.rank_envs())
    assert warm.wait() == [0, 0], (tmp_path / "console.log").read_text()[-3000:]
    (run,) = find_runs([tmp_path / "zerowatch-runs"])
    assert [process.read_pause() is not None for process in run.processes] == [True, False]


@pytest.mark.parametrize(
    "kind", ["saver-thread", *(pytest.param(k, marks=pytest.mark.slow) for k in ("timer", "pool"))]
)
def test_a_thread_at_work_is_no_deadlock(kind, warm, tmp_path):
    warm.start(SCRIPT, tmp_path, [kind, "19"], jobs.rank_envs(ZEROWATCH_GUARD=1, ZEROWATCH_STALL=13))
    codes, console = warm.wait(), (tmp_path / "console.log").read_text()
    assert (codes, "zerowatch: error" in console) == ([0, 0], False), console[-3000:]
    assert "withdrawn" in console.partition("Another thread of rank 0 was at work")[2].partition("resumed")[2]


@pytest.mark.slow
def test_the_guard_lets_a_thread_finish_its_work(warm, tmp_path):
    warm.start(SCRIPT, tmp_path, ["beside-threads", "14"], ranks(tmp_path))
    codes, console = warm.wait(), (tmp_path / "console.log").read_text()
    assert (codes, console.count("SAVED")) == ([GUARD_EXIT_CODE] * 2, 2), console[-3000:]


def test_an_error_that_the_job_outlives_is_withdrawn(warm, tmp_path):
    warm.start(SCRIPT, tmp_path, ["unseen-thread", "15"], jobs.rank_envs())
    codes, console = warm.wait(), (tmp_path / "console.log").read_text()
    assert (codes, console.partition("zerowatch: error[")[2].count("is withdrawn")) == ([0, 0], 1), console[-3000:]
    assert not [found for found in jobs.explain(tmp_path / "zerowatch-runs")["findings"] if found["severity"] != "info"]


def test_by_default_it_is_explained_within_15_s_and_hangs_until_it_is_stopped(tmp_path):
    command = [*jobs.torchrun(), "train.py", "other-groups", "0"]
    with jobs.start(tmp_path, "pauses.py", command, {"PG_TIMEOUT": 600}) as job:
        job.wait_for("zerowatch: error[")
        assert time.time() - last_pause(job.console) < 15
        time.sleep(3)
        assert job.process.poll() is None and jobs.explain(job.recording)["outcome"] == "stalled"
    root, stop = jobs.explain(job.recording)["findings"]
    assert (root["severity"], stop["cause"], "resume" in stop["fix"]) == ("error", "job-cancelled", False)
    diff = jobs.zerowatch("diff", job.recording)
    assert (diff.returncode, "+++ rank 0, step 2" in diff.stdout) == (1, True)  # and not "the same 0 module calls"


def _slow_runs():
    for number in range(50):
        yield pytest.param(HEALTHY[number % len(HEALTHY)], number, marks=[pytest.mark.slow] * (number > 0))


@pytest.mark.parametrize(("kind", "seed"), list(_slow_runs()))
def test_the_guard_leaves_a_slow_job_alone(kind, seed, warm, tmp_path):
    seconds = random.Random(seed).uniform(14, 20)  # a deadlock is ended after about 11
    warm.start(SCRIPT, tmp_path, [kind, str(seconds)], ranks(tmp_path, hosts=1 + seed // len(HEALTHY) % 2))
    assert warm.wait() == [0, 0], (tmp_path / "console.log").read_text()[-3000:]
    assert "zerowatch: error" not in (tmp_path / "console.log").read_text()
