"""Whatever goes wrong around the recorder, a real two-rank job gives the same losses and exit codes as without it."""

import contextlib
import ctypes
import os
import re
import subprocess
import zipfile

import pytest

from tests import jobs
from tests.expectations import check_sound
from zerowatch._read.run import find_runs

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


@pytest.mark.long
def test_an_unwritable_folder(warm, tmp_path):
    (tmp_path / "file").touch()
    console = compare(warm, tmp_path, "none", ZEROWATCH_DIR=tmp_path / "file" / "runs", **AS_IN_PRODUCTION)
    assert console.count("zerowatch: cannot record this process") == console.count("zerowatch:") == 2


@pytest.mark.parametrize("size", ["6m", *slow("1m", "24m")])
@pytest.mark.long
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
@pytest.mark.long
def test_a_broken_probe_costs_that_probe_and_a_line(hazard, warnings, warm, tmp_path):
    console = compare(warm, tmp_path, hazard, **AS_IN_PRODUCTION)
    assert console.count("zerowatch: the modules probe is off") == console.count("zerowatch:") == warnings
    report = jobs.explain(tmp_path / "on" / "zerowatch-runs")
    assert (report["outcome"], report["findings"], report["run"]["steps"]) == ("completed", [], 5)


@pytest.mark.long
def test_the_jobs_own_signal_handler_and_excepthook(warm, tmp_path):
    console = compare(warm, tmp_path, "own-handlers", codes=(1, 1))
    assert (console.count("SIGTERM handled"), console.count("own hook saw KeyError")) == (2, 2)


@pytest.mark.parametrize(("hazard", "code"), [("ctrl-c", -2), ("sigterm", -15)])
@pytest.mark.long
def test_a_signal_ends_the_job_as_it_would_anyway(hazard, code, warm, tmp_path):
    compare(warm, tmp_path, hazard, codes=(code, code))
    findings = jobs.explain(tmp_path / "on" / "zerowatch-runs")["findings"]
    assert [(finding["cause"], finding["severity"]) for finding in findings] == [("job-cancelled", "info")]


@pytest.mark.long
def test_a_deleted_engine_is_freed(warm, tmp_path):
    assert "freed [True" in compare(warm, tmp_path, "engine-deleted")


@pytest.mark.long
def test_a_swallowed_exception_keeps_nothing_alive(warm, tmp_path):
    assert compare(warm, tmp_path, "exception-swallowed").count("freed [True, True]") == 2


@pytest.mark.long
def test_a_pass_without_a_backward_keeps_no_labels_alive(warm, tmp_path):
    assert compare(warm, tmp_path, "no-backward").count("freed True") == 2


@pytest.mark.slow
def test_two_jobs_sharing_a_folder(warm, tmp_path):
    codes, said, _ = outcome(warm, tmp_path / "on", ["none", "--watch"], jobs.rank_envs() + jobs.rank_envs())
    assert (codes, said) == ([0] * 4, sorted(2 * outcome(warm, tmp_path / "off", ["none"], jobs.rank_envs())[1]))
    recording = tmp_path / "on" / "zerowatch-runs"
    assert [sorted(run.ranks) for run in find_runs([recording])] == [[0, 1], [0, 1]]
    for number in (1, 2):
        check_sound(jobs.explain(recording, "--run", number))


@pytest.mark.long
def test_a_message_stays_on_the_machine_and_a_credential_is_never_recorded(warm, tmp_path):
    compare(warm, tmp_path, "secrets", codes=(1, 1), SERVICE_SETTING="CANARY-in-env", HF_TOKEN="CANARY-token")
    recording = tmp_path / "on" / "zerowatch-runs"
    everything = b"".join(path.read_bytes() for path in recording.rglob("*") if path.is_file())
    assert set(re.findall(rb"CANARY.{7}", everything)) == {b"CANARY in the"}
    assert jobs.zerowatch("bundle", recording, cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(tmp_path / "run.zip") as bundle:
        assert [name for name in bundle.namelist() if b"CANARY" in bundle.read(name)] == []


@pytest.mark.slow
def test_a_caught_exception_costs_little_in_a_model_of_20_000_modules(warm, tmp_path):
    codes, _, console = outcome(warm, tmp_path, ["huge-model", "--watch"], jobs.rank_envs())
    assert codes == [0, 0], console
    assert max(map(float, re.findall(r"SECONDS (\S+)", console))) < 0.05


@pytest.mark.parametrize(("hazard", "table"), [("calls-fill", "collectives"), ("models-fill", "models")])
@pytest.mark.long
def test_a_full_table_costs_detail_and_says_so(hazard, table, warm, tmp_path):
    codes, _, console = outcome(warm, tmp_path, [hazard, "--watch"], jobs.rank_envs())
    assert (codes, "zerowatch" in console) == ([0, 0], False), console
    report = jobs.explain(tmp_path / "zerowatch-runs")
    assert (report["outcome"], report["findings"], report["run"]["steps"]) == ("completed", [], 5)
    assert f"ranks 0-1: the table of {table} filled" in report["notes"][0]


@pytest.mark.slow
def test_ranks_that_part_after_the_table_of_calls_has_filled(warm, tmp_path):
    outcome(warm, tmp_path, ["calls-fill-then-part", "--watch"], jobs.rank_envs(PG_TIMEOUT=4))
    top = jobs.explain(tmp_path / "zerowatch-runs")["findings"][0]
    assert (top["cause"], top["ranks"], top["step"], top["confidence"]) == ("subset-of-ranks", [0], 5, "likely")


@contextlib.contextmanager
def dead_mount(folder):
    """A real FUSE mount whose server never answers."""
    folder.mkdir(exist_ok=True)
    libc = ctypes.CDLL(None)
    try:
        server = os.open("/dev/fuse", os.O_RDWR)
    except OSError:
        pytest.skip("needs /dev/fuse")
    try:
        options = f"fd={server},rootmode=40000,user_id={os.getuid()},group_id={os.getgid()}"
        if libc.mount(b"dead", bytes(folder), b"fuse", 0, options.encode()):
            pytest.skip("needs the right to mount")
        yield
    finally:
        os.close(server)
        libc.umount2(bytes(folder), 2)  # lazily


@pytest.mark.long
def test_a_mount_that_is_dead_from_the_start(warm, tmp_path):
    (tmp_path / "scratch").mkdir()
    with dead_mount(tmp_path / "shared"):
        env = {"ZEROWATCH_DIR": tmp_path / "shared" / "runs", "TMPDIR": tmp_path / "scratch"}
        console = compare(warm, tmp_path, "none", **env)
        assert "so this host's recording stays in" in console
        check_sound(jobs.explain(*(tmp_path / "scratch").glob("zerowatch-*")))


@pytest.mark.slow
def test_a_mount_that_dies_in_mid_run_holds_up_neither_training_nor_the_launcher(tmp_path):
    env = {"ZEROWATCH_DIR": tmp_path / "shared" / "runs", "ZEROWATCH_LOCAL_DIR": tmp_path / "scratch"}
    with jobs.start(tmp_path, "hazards.py", [*jobs.torchrun(), "train.py", "mount-dies"], env) as job:
        job.wait_for("SAID 1 loss 1")
        with dead_mount(tmp_path / "shared"):
            (tmp_path / "mounted").touch()
            job.wait_for("SAID 1 loss 4", seconds=5)
            assert job.wait(40) == 0
            assert job.console.count("so this host's recording stays in") == 1
