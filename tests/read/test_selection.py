"""Which run of a shared folder a command takes."""

import shutil

import pytest

import zerowatch
from tests.written import recorder_in
from zerowatch._cli import main
from zerowatch._format.header import Heartbeat
from zerowatch._read.run import find_runs
from zerowatch._read.selection import select_run


def job(folder, name, started, ended, code=0, user="ada", **variables):
    recorder = recorder_in(folder, run=name, launch=name, started=started, user=user, environment=variables)
    recorder.write_heartbeat(Heartbeat(time=ended, idle=0, events=0, ended=True))
    (recorder.folder / "exit-code").write_bytes(bytes([code]))


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("USER", "ada")
    monkeypatch.delenv("SLURM_JOB_ID", raising=False)
    job(tmp_path, "long", 100.0, 900.0, code=1, SLURM_JOB_ID="7")
    job(tmp_path, "short", 200.0, 300.0, SLURM_JOB_ID="8")
    return tmp_path


def chosen(folder, choice=None):
    run, notes = select_run(find_runs([folder]), choice)
    return run.name, " ".join(notes)


def test_the_default_is_the_run_that_ended_last(folder):
    assert chosen(folder)[0] == "long"


def test_a_batch_script_gets_its_own_job(folder, monkeypatch):
    job(folder, "later", 800.0, 950.0, SLURM_JOB_ID="9")
    assert chosen(folder)[0] == "later" and "long, ran beside this one and failed" in chosen(folder)[1]
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    assert chosen(folder)[0] == "long"
    monkeypatch.setenv("SLURM_JOB_ID", "10")
    assert "not made under the SLURM_JOB_ID that is set here" in chosen(folder)[1]


def test_another_users_run_is_no_default(folder):
    job(folder, "theirs", 800.0, 950.0, user="grace")
    assert chosen(folder)[0] == "long"


def test_a_name_never_comes_to_mean_another_run(folder, capsys):
    job(folder, "first", 400.0, 500.0, ZEROWATCH_RUN_ID="sweep")
    full_name = select_run(find_runs([folder]), "sweep")[0].full_name
    job(folder, "second", 600.0, 700.0, ZEROWATCH_RUN_ID="sweep")
    assert main(["explain", str(folder), "--run", "sweep"]) == 2 and full_name in capsys.readouterr().err
    assert main(["explain", str(folder), "--run", "short"]) == 0
    assert select_run(find_runs([folder]), full_name)[0].started == 400
    shutil.rmtree(folder / "first")
    with pytest.raises(ValueError, match="deleted"):
        zerowatch.load(folder, run=full_name)
