"""Jobs that hang, span hosts, restart, or have no launcher."""

import json
import os
import shutil
import signal
import subprocess
import time

import pytest

from tests import jobs

pytestmark = [pytest.mark.live, pytest.mark.long]
QUICK_STALL = {"PG_TIMEOUT": "600", "ZEROWATCH_STALL": "3"}


@pytest.mark.slow
def test_a_hanging_job_speaks_and_can_be_questioned(tmp_path):
    env = {**QUICK_STALL, "TORCH_FR_BUFFER_SIZE": "200"}
    with jobs.start(tmp_path, "stuck_loader.py", [*jobs.torchrun(), "train.py"], env) as job:
        job.wait_for("STUCK")
        job.wait_for("withdrawn if the job goes on", seconds=3 + 15)
        table = jobs.zerowatch("status", job.recording).stdout
        report = jobs.explain(job.recording)
        dumps = [json.loads(path.read_text()) for path in sorted(job.recording.glob("*/rank*/flight.json"))]
        assert job.process.poll() is None
        assert job.console.count("zerowatch: note[rank-stalled]: rank 1") == 1
    assert [line.split()[2:4] for line in table.splitlines()[2:4]] == [["stalled", "3"]] * 2
    assert "The others are waiting for rank 1." in table
    assert (report["outcome"], report["findings"][0]["provisional"]) == ("stalled", True)
    assert [any(not entry["retired"] for entry in dump["entries"]) for dump in dumps] == [True, False]
    assert [finding["cause"] for finding in jobs.explain(job.recording)["findings"]] == [
        "rank-stalled",
        "job-cancelled",
    ]


@pytest.mark.slow
def test_a_slow_rank_gets_a_note_that_is_withdrawn(tmp_path):
    job = jobs.run(tmp_path, "healthy_slow_rank.py", [*jobs.torchrun(), "train.py"], QUICK_STALL)
    assert job.console.partition("note[rank-stalled]: rank 1")[2].count("the note above is withdrawn") == 1
    assert jobs.explain(job.recording)["findings"] == []
    assert "Waited for most: rank 1" in jobs.zerowatch("status", job.recording).stdout


def test_a_hang_with_no_launcher_is_not_hidden_by_the_schedulers_sigterm(warm, tmp_path):
    """As under bare srun, at the time limit."""
    script = tmp_path / "train.py"
    source = jobs.TESTS / "scenarios" / "stuck_loader.py"
    script.write_text(f"import sys, zerowatch; zerowatch.install(); sys.path.append({str(source.parent)!r})\n")
    script.write_text(script.read_text() + source.read_text())
    pids = warm.start(script, tmp_path, [], jobs.rank_envs(ZEROWATCH_STALL=2, TORCH_FR_BUFFER_SIZE=200))
    deadline = time.monotonic() + 60
    while len(list(tmp_path.glob("zerowatch-runs/*/rank*/flight.json"))) < 2 and time.monotonic() < deadline:
        time.sleep(0.1)
    for pid in pids:
        os.kill(pid, signal.SIGTERM)
    warm.wait()
    top = jobs.explain(tmp_path / "zerowatch-runs")["findings"][0]
    assert (top["cause"], top["ranks"], top["severity"]) == ("rank-stalled", [1], "error")


def _agent(node, port):
    place = [
        "--nnodes=2",
        f"--node-rank={node}",
        "--nproc-per-node=1",
        "--master-addr=127.0.0.1",
        f"--master-port={port}",
    ]
    return ["torchrun", *place, "train.py"]


@pytest.mark.slow
@pytest.mark.parametrize("folders", [("a", "b"), ("a", "a")])
def test_two_agents(folders, tmp_path):
    port, homes = jobs.free_port(), [tmp_path / folder for folder in folders]
    with (
        jobs.start(tmp_path / "0", "rank0_save.py", _agent(0, port), {"ZEROWATCH_DIR": homes[0]}) as first,
        jobs.start(tmp_path / "1", "rank0_save.py", _agent(1, port), {"ZEROWATCH_DIR": homes[1]}) as second,
    ):
        assert (first.wait(), second.wait()) == (1, 1)
    top = jobs.explain(*homes)["findings"][0]
    assert (top["cause"], top["ranks"], top["confidence"]) == ("subset-of-ranks", [0], "established")
    if homes[0] == homes[1]:
        assert (first.console + second.console).count("error[subset-of-ranks]") == 1
    else:
        alone = jobs.explain(homes[1])
        assert (alone["run"]["missing_ranks"], alone["findings"][0]["confidence"]) == ([0], "possible")


@pytest.mark.slow
def test_elastic_restarts_stay_apart(tmp_path):
    (tmp_path / "job.py").write_text(
        "import os, torch\n"
        "if (os.environ['TORCHELASTIC_RESTART_COUNT'], os.environ['RANK']) == ('0', '1'):\n"
        "    raise KeyError('first attempt')\n"
    )
    job = jobs.run(tmp_path, None, [*jobs.torchrun(), "--max-restarts=1", "job.py"])
    assert jobs.explain(job.recording)["outcome"] == "completed"
    assert jobs.explain(job.recording, "--run", 1)["findings"][0]["ranks"] == [1]


def test_rings_on_local_storage_reach_the_run_folder_even_after_sigkill(tmp_path):
    job = jobs.run(tmp_path, "sigkill.py", [*jobs.torchrun(), "train.py"], {"ZEROWATCH_LOCAL_DIR": tmp_path / "local"})
    report = jobs.explain(job.recording)
    assert (report["findings"][0]["cause"], report["findings"][0]["modules"]) == ("rank-killed", ["blocks.1.up"])
    assert report["notes"] == []
    assert list((tmp_path / "local").iterdir()) == []


def test_the_deepspeed_launcher_forwards_the_variables(tmp_path):
    """A stand-in for pdsh prints the command that the other node would get."""
    (tmp_path / "pdsh").write_text('#!/bin/sh\necho "$@"\n')
    (tmp_path / "pdsh").chmod(0o755)
    (tmp_path / "hosts").write_text("localhost slots=1\n")
    options = ["--hostfile=hosts", "--force_multi", "--no_ssh_check", "--master_addr=127.0.0.1"]
    env = {"PATH": f"{tmp_path}:{jobs.stack('current')}:/usr/bin:/bin", "ZEROWATCH_STALL": "77"}
    console = jobs.run(tmp_path, None, ["deepspeed", *options, "train.py"], env).console.replace('"', "")
    assert "export ZEROWATCH=1;" in console
    assert "export ZEROWATCH_STALL=77;" in console
    assert "_ZEROWATCH_LAUNCH" not in console


@pytest.mark.slow
def test_ranks_inside_ray_actors(tmp_path):
    # Ray asks the cloud's metadata service who it is, unless it has a cluster config. So it gets one, and a
    # network namespace that has only loopback.
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "-"]
    if not shutil.which("unshare") or subprocess.run([*isolated, "true"]).returncode:
        pytest.skip("needs a network namespace")
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    env = {"HOME": tmp_path, "RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
    job = jobs.run(tmp_path, "ray_actors.py", [*isolated, "python", "train.py", "29511"], env)
    assert job.process.returncode == 1
    report = jobs.explain(job.recording)
    assert (report["run"]["world"], report["findings"][0]["cause"]) == (2, "subset-of-ranks")
