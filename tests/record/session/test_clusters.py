"""What schedulers, shared folders and unusual installs do to a process. Slurm is stood in for by its variables."""

import json
import os
import subprocess
import sys

import pytest

from tests import jobs
from zerowatch._read.run import find_runs
from zerowatch._record.tracking.memory import ranks_on_host

FAILS = "import torch\nraise KeyError('the second job')\n"
SUBMITS = """\
import json, os, subprocess, sys, torch.distributed as dist
dist.init_process_group("gloo")
dist.barrier()
if sys.argv[1] == "later":
    json.dump(dict(os.environ), open("environment.json", "w"))
else:
    subprocess.run(sys.argv[2:])
dist.destroy_process_group()
"""


@pytest.mark.live
@pytest.mark.parametrize("when", ["later", pytest.param("at-once", marks=pytest.mark.slow)])
@pytest.mark.slow
def test_a_job_that_a_rank_submits_is_a_job_of_its_own(when, tmp_path):
    (tmp_path / "first.py").write_text(SUBMITS)
    (tmp_path / "second.py").write_text(FAILS)
    second = [*jobs.torchrun(1), "second.py"]
    console = jobs.run(tmp_path, None, [*jobs.torchrun(1), "first.py", when, *second], {"SLURM_JOB_ID": 1}).console
    if when == "later":
        copied = json.loads((tmp_path / "environment.json").read_text()) | {"SLURM_JOB_ID": "2"}
        console = jobs.run(tmp_path, None, second, copied).console
    assert "KeyError: 'the second job'" in console.partition("zerowatch: error")[2]
    assert len({run.name for run in find_runs([tmp_path / "zerowatch-runs"])}) == 2


@pytest.mark.live
@pytest.mark.slow
def test_under_srun_a_command_that_starts_torchrun_is_no_rank(tmp_path):
    (tmp_path / "command.py").write_text("import subprocess, sys, torch\nsubprocess.run(sys.argv[1:], check=True)\n")
    (tmp_path / "second.py").write_text(FAILS)
    slurm = {"SLURM_JOB_ID": 1, "SLURM_STEP_NUM_TASKS": 2, "SLURM_PROCID": 0}
    job = jobs.run(tmp_path, None, ["python", "command.py", *jobs.torchrun(1), "second.py"], slurm)
    assert [run.first.header.program for run in find_runs([job.recording])] == ["second.py"]
    assert job.console.count("zerowatch: error") == 1


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can be two users")
def test_another_users_claims_do_not_stand_in_the_way(tmp_path_factory):
    folder = tmp_path_factory.mktemp("shared")
    folder.chmod(0o1777)
    code = (
        "import importlib, os, pathlib, sys\n"
        "from zerowatch._record.storage import claims\n"
        "source = open(claims.__file__).read()\n"
        "os.seteuid(int(sys.argv[1]))\n"
        "exec(source, vars(claims))\n"
        "assert claims.claim(pathlib.Path(claims.CLAIMS_FOLDER), sys.argv[1], 'watcher', 0).is_mine\n"
    )
    for user in ("4242", "4243"):
        subprocess.run([sys.executable, "-c", code, user], cwd=folder, check=True)


def test_a_library_is_known_wherever_it_was_installed(tmp_path):
    for folder, module in (("vendor", "attention"), ("src", "rewards"), ("vendor/attention-1.0.dist-info", None)):
        (tmp_path / folder).mkdir()
        if module:
            (tmp_path / folder / f"{module}.py").write_text("def call(then):\n    then()\n")
    (tmp_path / "train.py").write_text(
        "import attention, rewards, zerowatch\nzerowatch.install()\nrewards.call(lambda: attention.call(None))\n"
    )
    job = jobs.run(tmp_path, None, ["python", "train.py"], {"PYTHONPATH": f"{tmp_path}/vendor:{tmp_path}/src"})
    frames = jobs.explain(job.recording)["findings"][0]["sites"][0]["frames"]
    assert [os.path.basename(frame["file"]) for frame in frames] == ["train.py", "rewards.py", "train.py"]


@pytest.mark.parametrize(
    ("name", "value"),
    [("LOCAL_SIZE", "8"), ("OMPI_COMM_WORLD_LOCAL_SIZE", "8"), ("SLURM_STEP_TASKS_PER_NODE", "4,8(x12)")],
)
def test_the_ranks_that_share_a_hosts_memory(name, value, monkeypatch):
    monkeypatch.setattr(os, "environ", {name: value})
    assert ranks_on_host() == 8
