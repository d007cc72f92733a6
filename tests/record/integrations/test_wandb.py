"""With the real wandb client, offline, by reading back what it wrote."""

import json
import os
import shutil
import socket
import struct

import pytest
from wandb.proto.wandb_internal_pb2 import Record

from tests import jobs
from tests.expectations import stored

pytestmark = pytest.mark.long
BLOCK = 32768


def offline(folder):
    places = {name: str(folder / name) for name in ("WANDB_CACHE_DIR", "WANDB_DATA_DIR", "WANDB_CONFIG_DIR")}
    return {**places, "WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_BASE_URL": "http://127.0.0.1:9"}


def records(folder, kind):
    """A run's file is a LevelDB log: blocks of chunks, each with a checksum, a length and whether it ends a record."""
    (path,) = folder.glob("wandb/offline-run-*/*.wandb")
    data, position, pending, found = path.read_bytes(), 7, b"", []
    while position + 7 <= len(data):
        if BLOCK - position % BLOCK < 7:
            position += BLOCK - position % BLOCK
            continue
        _, length, part = struct.unpack_from("<IHB", data, position)
        pending += data[position + 7 : (position := position + 7 + length)]
        if part in (1, 4):
            found.append(Record.FromString(pending))
            pending = b""
    return [getattr(record, kind) for record in found if record.HasField(kind)]


def findings_table(folder):
    path = max(folder.glob("wandb/offline-run-*/files/media/table/zerowatch/*.json"), key=os.path.getmtime)
    table = json.loads(path.read_text())
    return [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]


@pytest.mark.live
def test_a_trainers_run_gets_metrics_alerts_and_findings(tmp_path):
    job = jobs.run(tmp_path, "logged_to_wandb.py", [*jobs.torchrun(), "train.py"], offline(tmp_path))
    assert "'int' object is not iterable" in job.console
    rows = [
        {item.key or item.nested_key[0]: item.value_json for item in row.item} for row in records(tmp_path, "history")
    ]
    logged = [row for row in rows if "zerowatch/host_memory_gib" in row]
    assert [(row["_step"], row["train/global_step"]) for row in logged] == [("0", "1"), ("1", "2"), ("2", "3")]
    alerts = [(alert.title, alert.level) for alert in records(tmp_path, "alert")]
    assert alerts == [
        ("zerowatch: warning[saved-partitioned]", "WARN"),
        ("zerowatch: error[non-tensor-gather]", "ERROR"),
    ]
    assert [row["cause"] for row in findings_table(tmp_path)] == ["non-tensor-gather", "saved-partitioned"]
    assert [artifact.type for artifact in records(tmp_path, "artifact") if artifact.type != "run_table"] == []


@pytest.mark.live
@pytest.mark.parametrize(
    ("script", "flag"),
    [pytest.param("logged_to_wandb.py", "--alone", marks=pytest.mark.slow), ("one_rank_fails.py", "--wandb")],
)
@pytest.mark.slow
def test_another_ranks_failure_is_reported_before_the_launcher_stops_the_runs_owner(script, flag, tmp_path):
    job = jobs.run(tmp_path, script, [*jobs.torchrun(), "train.py", flag], offline(tmp_path))
    assert "error[rank-raised]" in job.console
    assert findings_table(tmp_path)[0]["cause"] == "rank-raised"


@pytest.mark.live
@pytest.mark.slow
def test_a_stall_is_sent_while_the_job_hangs(tmp_path):
    env = {**offline(tmp_path), "PG_TIMEOUT": 14, "ZEROWATCH_STALL": 2}
    (tmp_path / "job.py").write_text(
        "import os, wandb\nif os.environ['RANK'] == '0':\n    wandb.init()\nimport train\n"
    )
    jobs.run(tmp_path, "stuck_loader.py", [*jobs.torchrun(), "job.py"], env)
    alert = records(tmp_path, "alert")[0]
    assert (alert.title, alert.level) == ("zerowatch: note[rank-stalled]", "WARN")
    assert "rank 1 has stopped" in alert.text


INTERRUPTED = """
import os, signal, sys, threading
import wandb, zerowatch
from zerowatch._record.session import lifecycle
zerowatch.install()
lifecycle._rank._recorder.emit(12)  # as any job does
wandb.init()
signal.signal(signal.SIGTERM, lambda *_: (wandb.finish(), sys.exit(7)))
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGTERM)).start()
wandb.finish()
"""


def test_a_signal_handler_can_finish_the_run_while_findings_are_being_sent(tmp_path):
    with jobs.start(tmp_path, None, ["python", "-c", INTERRUPTED], offline(tmp_path)) as job:
        assert job.wait(60) == 7


HEALTHY = """
import subprocess, sys
import wandb, zerowatch
zerowatch.install()
wandb.init()
subprocess.run([sys.executable, "-c", "import zerowatch; zerowatch.install(); raise KeyError('other job')"])
zerowatch._record.session.lifecycle._rank._recorder.emit(12)
wandb.finish()
"""


def test_another_job_in_the_same_launch_is_not_reported_to_this_ones_run(tmp_path):
    job = jobs.run(tmp_path, None, ["zerowatch", "run", "--", "python", "-c", HEALTHY], offline(tmp_path))
    assert job.process.returncode == 0
    assert len(list(job.recording.glob("*/rank0*"))) == 2
    assert records(tmp_path, "alert") == []


IN_A_BLOCK = """
import sys
import torch, wandb, zerowatch
zerowatch.install()
zerowatch._record.session.lifecycle._rank._recorder.emit(12)
try:
    with wandb.init():
        model = torch.nn.Linear(2, 2)
        model.load_state_dict({f"falcon.{key}": value for key, value in model.state_dict().items()}, strict=False)
        if sys.argv[1:]:
            raise KeyError("falcon")
except KeyError:
    if "--catch" not in sys.argv:
        raise
"""


def test_a_with_block_gets_its_table_and_an_alert_holds_no_private_text(tmp_path):
    job = jobs.run(tmp_path, None, ["python", "-c", IN_A_BLOCK], offline(tmp_path))
    assert "strip 'falcon.' from the keys" in job.console
    (alert,) = records(tmp_path, "alert")
    assert "strip 'key1.' from the keys" in alert.text
    assert [row["cause"] for row in findings_table(tmp_path)] == ["weights-not-loaded"]


@pytest.mark.parametrize(("flag", "outcome"), [("--raise", "crashed"), ("--catch", "completed")])
def test_an_exception_that_leaves_a_with_block_is_sent_before_the_run_closes(flag, outcome, tmp_path):
    job = jobs.run(tmp_path, None, ["python", "-c", IN_A_BLOCK, flag], offline(tmp_path))
    alerts = records(tmp_path, "alert")
    assert [alert.level for alert in alerts] == ["WARN", "ERROR"]
    assert "KeyError" in alerts[1].text
    assert "falcon" not in str([alerts, findings_table(tmp_path)])
    assert jobs.explain(job.recording)["outcome"] == outcome


def test_upload_says_nothing_of_this_machine_or_its_command_line(tmp_path):
    shutil.copy(stored("short_window"), tmp_path / "falcon.zip")
    done = jobs.zerowatch("upload", "falcon.zip", "--project=p", cwd=tmp_path, env=os.environ | offline(tmp_path))
    assert done.returncode == 0, done.stderr
    (files,) = tmp_path.glob("wandb/offline-run-*/files")
    assert [path.name for path in files.iterdir()] == ["media"]
    sent = str([records(tmp_path, kind) for kind in ("run", "environment", "output_raw", "stats")])
    assert [word for word in ("falcon", socket.gethostname(), str(tmp_path)) if word in sent] == []


def test_upload_sends_the_report_and_the_bundle(tmp_path):
    done = jobs.zerowatch(
        "upload", stored("short_window"), "--project=p", cwd=tmp_path, env=os.environ | offline(tmp_path)
    )
    assert done.returncode == 0, done.stderr
    (artifact,) = (artifact for artifact in records(tmp_path, "artifact") if artifact.type == "post-mortem")
    assert sorted(entry.path for entry in artifact.manifest.contents) == ["report.html", "run.zip"]
    assert findings_table(tmp_path)[0]["cause"] == "short-accumulation-window"
