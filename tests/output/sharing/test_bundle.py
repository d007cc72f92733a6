"""diff, export, bundle and status, on real recordings."""

import json
import re
import zipfile

import pytest

from tests import jobs
from tests.editing import diagnose, rewrite, unpack
from tests.expectations import stored
from zerowatch._cli import main
from zerowatch._errors import UnreadableInput
from zerowatch._read.run import find_runs


def test_diff_goes_to_the_rank_and_step_at_fault():
    done = jobs.zerowatch("diff", stored("wrong_head"))
    assert done.returncode == 1
    assert done.stdout.splitlines()[:2] == ["--- rank 0, step 3", "+++ rank 1, step 3"]
    assert done.stdout.splitlines()[3:] == ["- forward tasks.0", "+ forward tasks.1"]


def test_diff_against_a_good_run():
    arguments = ["diff", stored("vision_skipped"), stored("vision_skipped", fixed=True), "--rank=1"]
    assert "+ forward vision.0" in jobs.zerowatch(*arguments, "--step=3").stdout
    assert jobs.zerowatch(*arguments, "--step=2").returncode == 0
    assert "has no whole step 70" in jobs.zerowatch(*arguments, "--step=70").stderr


def test_export_has_a_process_for_each_rank_and_marks_what_never_finished(tmp_path):
    assert jobs.zerowatch("export", stored("sigkill"), cwd=tmp_path).returncode == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [e["args"]["name"] for e in events if e["name"] == "process_name"] == ["rank 0 on host0", "rank 1 on host0"]
    assert 0 not in {event.get(key) for event in events for key in ("pid", "tid")}
    forward = [e["tid"] for e in events if e["name"] == "thread_name" and e["args"]["name"] == "forward"][1]
    spans = [event for event in events if event["ph"] == "X" and event["tid"] == forward]
    unfinished = [span["name"] for span in spans if span["args"]["unfinished"]]
    assert unfinished == [f"{name} (unfinished)" for name in ("(root)", "blocks", "blocks.1", "blocks.1.up")]


def test_export_of_some_steps_and_ranks(tmp_path, monkeypatch, capsys):
    target = tmp_path / "trace.json"
    command = ["export", str(stored("slow_module")), "-o", str(target)]
    assert main([*command, "--steps", "3-4", "--ranks", "0,2"]) == 0
    events = json.loads(target.read_text())["traceEvents"]
    assert {event["pid"] for event in events} == {1, 3}
    assert [e["name"] for e in events if e["name"].startswith("end of") and e["pid"] == 1] == [
        "end of step 3",
        "end of step 4",
    ]
    assert sum(event["name"] == "forward" and event["ph"] == "X" for event in events) == 4
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("zerowatch._cli.export.LARGEST_TRACE", 1000)
    assert main(command) == 0
    estimate = re.search(r"will take about ([\d.]+) KiB", capsys.readouterr().err)
    assert float(estimate[1]) * 1024 == pytest.approx(target.stat().st_size, rel=0.3)
    for wrong in (["--steps", "900"], ["--steps", "4-3"], ["--ranks", "7"], ["--ranks", "all"]):
        assert main([*command, *wrong]) == 2


def test_the_module_that_a_rank_waited_in_lasts_as_long_as_the_wait(tmp_path):
    assert jobs.zerowatch("export", stored("stuck_until_timeout"), cwd=tmp_path).returncode == 0
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    waits = [event["dur"] for event in events if (event["name"], event["pid"]) == ("embed (unfinished)", 1)]
    assert 12e6 < max(waits) < 13e6  # the scenario's timeout, in microseconds


@pytest.mark.parametrize("name", ["sigkill", "oom_skip", "frozen_recompute", "healthy_grpo"])
def test_exported_spans_nest_on_every_track(name, tmp_path):
    assert jobs.zerowatch("export", stored(name), cwd=tmp_path).returncode == 0
    spans = [event for event in json.loads((tmp_path / "trace.json").read_text())["traceEvents"] if event["ph"] == "X"]
    tracks = {(span["pid"], span["tid"]): [] for span in spans}
    assert len(tracks) >= 6
    for span in sorted(spans, key=lambda span: (span["ts"], -span["dur"])):
        ends, end = tracks[span["pid"], span["tid"]], span["ts"] + span["dur"]
        ends[:] = [outer for outer in ends if outer > span["ts"] + 0.01]
        assert span["ts"] <= end <= (ends[-1] if ends else end) + 0.01
        ends.append(end)


def test_a_bundle_loses_users_hosts_and_homes_and_keeps_the_diagnosis(tmp_path):
    def personalise(kind, facts):
        text = json.dumps(facts).replace("/project", "/data/jdoe/work").replace("host0", "gpu-17.corp.example")
        extra = {"home": "/users/jdoe"} if kind == "process" else {}
        if kind == "exception":
            extra["message"] = f"{facts['message']} in /users/jdoe/cache on gpu-17 at 10.2.3.4"
        return json.loads(text) | extra

    unpack("gather_int", tmp_path / "run")
    for folder in (tmp_path / "run").glob("*/*"):
        rewrite(folder, personalise)
    assert jobs.zerowatch("bundle", tmp_path / "run", cwd=tmp_path).returncode == 0
    with zipfile.ZipFile(tmp_path / "run.zip") as bundle:
        everything = b"".join(name.encode() + bundle.read(name) for name in bundle.namelist())
    assert [word for word in (b"jdoe", b"gpu-17", b"corp", b"10.2.3.4") if word in everything] == []
    diagnosis = diagnose(tmp_path / "run.zip")
    assert (diagnosis.findings[0].cause, diagnosis.notes) == ("non-tensor-gather", [])


def test_a_bundle_that_unpacks_too_large_is_refused(tmp_path):
    with zipfile.ZipFile(tmp_path / "run.zip", "w", zipfile.ZIP_DEFLATED) as bundle:
        bundle.writestr("launch/rank0/journal", bytes(65 << 20))
    with pytest.raises(UnreadableInput, match="64 MB for one"):
        find_runs([tmp_path / "run.zip"])


def test_an_output_that_cannot_be_written_is_a_clear_error(tmp_path):
    done = jobs.zerowatch("export", stored("sigkill"), "-o", tmp_path / "absent" / "trace.json")
    assert (done.returncode, "its folder does not exist" in done.stderr) == (2, True)


def test_status_shows_where_each_rank_ended():
    rows = jobs.zerowatch("status", stored("sigkill")).stdout.splitlines()
    assert rows[3].split()[:6] == ["1", "host0", "SIGKILL", "3", "forward", "blocks.1.up"]
