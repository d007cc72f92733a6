"""Real jobs, started without zerowatch, explained from their stacks."""

import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from tests import jobs
from zerowatch._attach.ranks import find_ranks

pytestmark = [pytest.mark.live, pytest.mark.long]
UNRECORDED = {"ZEROWATCH": None, "PG_TIMEOUT": 600}


def hung(work, script, *arguments, world=2, env=None):
    return jobs.start(work, script, [*jobs.torchrun(world), "train.py", *arguments], UNRECORDED | (env or {}))


def attach(*arguments):
    began = time.monotonic()
    done = jobs.zerowatch("attach", "--json", *arguments)
    assert time.monotonic() - began < 15 and done.returncode in (0, 1), done.stderr
    return json.loads(done.stdout)


def blamed_line(script):
    lines = (jobs.TESTS / "scenarios" / script).read_text().splitlines()
    return next(number for number, line in enumerate(lines, 1) if line.endswith(jobs.BLAME))


def gist(report):
    top = report["findings"][0]
    return top["cause"], top["ranks"], top["sites"][0]["frames"][0]["line"]


@pytest.fixture(scope="module")
def stuck(tmp_path_factory):
    work = tmp_path_factory.mktemp("stuck")
    work.joinpath("sitecustomize.py").write_text(
        "import faulthandler, os, signal\n"
        "if 'RANK' in os.environ:\n"
        "    faulthandler.register(signal.SIGUSR1, open(f\"rank{os.environ['RANK']}.txt\", 'w'))\n"
    )
    with hung(work, "stuck_loader.py", world=3, env={"PYTHONPATH": work}) as job:
        job.wait_for("STUCK")
        time.sleep(1)
        yield job


STUCK = ("rank-stalled", [1], blamed_line("stuck_loader.py"))


def test_a_stuck_loader_live_and_from_the_saved_stacks(stuck, tmp_path):
    report = attach(stuck.process.pid, "-o", tmp_path / "host.txt")
    assert gist(report) == STUCK and report["outcome"] == "stalled"
    assert "Ranks 0,2: waiting for the weights of a module of class Embedding" in report["findings"][0]["evidence"][1]
    assert attach(tmp_path / "host.txt")["findings"] == report["findings"]
    assert stuck.process.poll() is None


@pytest.mark.parametrize("flags", [[], ["--json"], ["--locals"]])
def test_dumps_that_py_spy_saved(stuck, tmp_path, flags):
    for rank in find_ranks([stuck.process.pid]):
        command = [Path(sys.executable).with_name("py-spy"), "dump", "--pid", str(rank.pid), *flags]
        (tmp_path / f"rank{rank.rank}.txt").write_bytes(subprocess.run(command, capture_output=True).stdout)
    assert gist(jobs.explain(tmp_path)) == STUCK


def test_dumps_that_faulthandler_saved(stuck):
    for rank in 2 * find_ranks([stuck.process.pid]):
        os.kill(rank.pid, signal.SIGUSR1)
        time.sleep(0.2)
    assert gist(attach(*stuck.log.parent.glob("rank*.txt"))) == STUCK


@pytest.mark.slow
def test_a_host_whose_ranks_all_wait_blames_none(stuck):
    (finding,) = attach(*(rank.pid for rank in find_ranks([stuck.process.pid]) if rank.rank != 1))["findings"]
    assert (finding["cause"], finding["ranks"]) == (None, [])
    assert "no stack of rank 1" in finding["evidence"][-1]


@pytest.mark.skipif(os.geteuid() != 0, reason="it gives up a capability that only root has")
def test_where_ptrace_is_denied(stuck):
    command = ["setpriv", "--bounding-set=-sys_ptrace", sys.executable, "-m", "zerowatch", "attach"]
    done = subprocess.run([*command, str(find_ranks([stuck.process.pid])[0].pid)], capture_output=True, text=True)
    assert done.returncode == 2 and "SYS_PTRACE" in done.stderr


def until_it_stands(job):
    job.wait_for("BEGUN")
    time.sleep(2)
    return attach(job.process.pid)


@pytest.mark.parametrize(
    ("kind", "cause", "ranks", "summary"),
    [
        ("saves", "subset-of-ranks", [0], "rank 0 is saving"),
        ("spins", None, [1], "still running"),
        ("one-more-batch", None, [1], "in a pass that the others do not run"),
    ],
)
@pytest.mark.slow
def test_other_hangs(kind, cause, ranks, summary, tmp_path):
    with hung(tmp_path, "hangs.py", kind) as job:
        (finding,) = until_it_stands(job)["findings"]
    assert (finding["cause"], finding["ranks"]) == (cause, ranks) and summary in finding["summary"]
    line = next(frame["line"] for frame in finding["sites"][0]["frames"] if frame["file"].endswith("train.py"))
    assert kind in (tmp_path / "train.py").read_text().splitlines()[line - 1]


@pytest.mark.slow
def test_a_job_that_trains_does_not_hang(tmp_path):
    with hung(tmp_path, "hangs.py", "never") as job:
        report = until_it_stands(job)
    assert (report["outcome"], report["findings"]) == ("running", [])
