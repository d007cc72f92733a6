"""Whatever goes wrong around the recorder, a real two-rank job gives the same losses and exit codes as without it."""

import subprocess

import pytest

from tests import jobs
from tests.expectations import check_sound
from zerowatch._recording.run import find_runs

pytestmark = pytest.mark.live
SCRIPT = jobs.TESTS / "scenarios" / "hazards.py"
AS_IN_PRODUCTION = {"_ZEROWATCH_RAISE": ""}


def slow(*values):
    return [pytest.param(value, marks=pytest.mark.slow) for value in values]


def outcome(warm, work, arguments, envs):
    warm.start(SCRIPT, work, arguments, envs)
    codes, console = warm.wait(), (work / "console.log").read_text()
    return codes, sorted(line for line in console.splitlines() if line.startswith("SAID ")), console


def compare(warm, folder, hazard, codes=(0, 0), **env):
    """Returns the watched job's console."""
    watched = outcome(warm, folder / "on", [hazard, "--watch"], jobs.rank_envs(**env))
    bare = outcome(warm, folder / "off", [hazard], jobs.rank_envs(**env))
    assert tuple(bare[0]) == codes, bare[2]
    assert len(bare[1]) >= 4
    assert watched[:2] == bare[:2], watched[2]
    return watched[2]


@pytest.mark.parametrize(
    "hazard", ["fork-workers", "backward-thread", *slow("spawn-workers", "compile", "bf16", "offload")]
)
def test_it_records_quietly(hazard, warm, tmp_path):
    console = compare(warm, tmp_path, hazard, ZEROWATCH="1" if hazard == "spawn-workers" else "")
    recording = tmp_path / "on" / "zerowatch-runs"
    assert "zerowatch" not in console
    check_sound(jobs.explain(recording))
    assert len(list(recording.glob("*/*/process.json"))) == 2, "workers must leave no file"
    assert [process.stream.tail.step for process in find_runs([recording])[0].processes] == [5, 5]


def test_an_unwritable_folder(warm, tmp_path):
    (tmp_path / "file").touch()
    console = compare(warm, tmp_path, "none", ZEROWATCH_DIR=tmp_path / "file" / "runs", **AS_IN_PRODUCTION)
    assert console.count("zerowatch: cannot record this process") == console.count("zerowatch:") == 2


@pytest.mark.parametrize("size", ["6m", *slow("1m", "24m")])
def test_a_disk_that_fills(size, warm, tmp_path):
    """Too small for the notes, for the events, and for what the journal gains in mid-run."""
    disk = tmp_path / "disk"
    disk.mkdir()
    if subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount a tmpfs")
    try:
        console = compare(warm, tmp_path, "disk-fills", ZEROWATCH_DIR=disk / "runs", **AS_IN_PRODUCTION)
        assert console.count("the job goes on") == console.count("zerowatch:") == 2
        if size != "1m":
            report = jobs.explain(disk / "runs")
            assert report["findings"] == []
            assert "could not write all of it" in " ".join(report["notes"])
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


@pytest.mark.slow
def test_the_folder_deleted_in_mid_run(warm, tmp_path):
    assert "Traceback" not in compare(warm, tmp_path, "folder-deleted", **AS_IN_PRODUCTION)


@pytest.mark.parametrize(("hazard", "warnings"), [("probe-raises", 2), ("hook-renamed", 1)])
def test_a_broken_probe_costs_that_probe_and_a_line(hazard, warnings, warm, tmp_path):
    console = compare(warm, tmp_path, hazard, **AS_IN_PRODUCTION)
    assert console.count("zerowatch: the modules probe is off") == console.count("zerowatch:") == warnings
    report = jobs.explain(tmp_path / "on" / "zerowatch-runs")
    assert (report["outcome"], report["findings"], report["run"]["steps"]) == ("completed", [], 5)


def test_the_jobs_own_signal_handler_and_excepthook(warm, tmp_path):
    console = compare(warm, tmp_path, "own-handlers", codes=(1, 1))
    assert (console.count("SIGTERM handled"), console.count("own hook saw KeyError")) == (2, 2)


@pytest.mark.parametrize(("hazard", "code"), [("ctrl-c", -2), ("sigterm", -15)])
def test_a_signal_ends_the_job_as_it_would_anyway(hazard, code, warm, tmp_path):
    compare(warm, tmp_path, hazard, codes=(code, code))
    findings = jobs.explain(tmp_path / "on" / "zerowatch-runs")["findings"]
    assert [(finding["cause"], finding["severity"]) for finding in findings] == [("job-cancelled", "info")]


def test_a_deleted_engine_is_freed(warm, tmp_path):
    assert "freed [True" in compare(warm, tmp_path, "engine-deleted")


def test_a_swallowed_exception_keeps_nothing_alive(warm, tmp_path):
    assert compare(warm, tmp_path, "exception-swallowed").count("freed [True, True]") == 2


@pytest.mark.slow
def test_two_jobs_sharing_a_folder(warm, tmp_path):
    codes, said, _ = outcome(warm, tmp_path / "on", ["none", "--watch"], jobs.rank_envs() + jobs.rank_envs())
    assert (codes, said) == ([0] * 4, sorted(2 * outcome(warm, tmp_path / "off", ["none"], jobs.rank_envs())[1]))
    recording = tmp_path / "on" / "zerowatch-runs"
    assert [sorted(run.ranks) for run in find_runs([recording])] == [[0, 1], [0, 1]]
    for number in (1, 2):
        check_sound(jobs.explain(recording, "--run", number))


def test_no_canary_reaches_the_recording(warm, tmp_path):
    console = compare(warm, tmp_path, "secrets", codes=(1, 1), SERVICE_SETTING="CANARY-in-env", HF_TOKEN="CANARY-token")
    files = [path for path in (tmp_path / "on" / "zerowatch-runs").rglob("*") if path.is_file()]
    everything = b"".join(path.read_bytes() for path in files)
    assert "CANARY" in console
    assert b"cannot answer" in everything
    assert b"CANARY" not in everything
