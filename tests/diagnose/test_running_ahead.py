"""Under NCCL the CPU runs ahead of a stuck collective. Real gloo recordings, cut short, stand in for that."""

import json
import shutil

import pytest

from tests.editing import diagnose, hang_under_nccl, unpack
from zerowatch._diagnose.case import Case
from zerowatch._recording.run import find_runs

USER_LINE = [{"file": "/project/train.py", "line": 9, "function": "log_loss"}]
DEVICE_WAIT = [
    {"file": "cuda.py", "line": 1, "function": "synchronize", "library": "torch.cuda", "name": "synchronize"}
]


@pytest.mark.parametrize("distances", [(1, 1), (1, 40), (160, 3), (90, 150)])
def test_the_divergence_is_found_however_far_each_rank_ran_past_it(distances, tmp_path):
    folders = unpack("wrong_head", tmp_path)
    conflict = Case(find_runs([tmp_path])[0]).alignment.conflict
    for rank, folder in enumerate(folders):
        hang_under_nccl(folder, conflict[rank].position + distances[rank], USER_LINE)
    diagnosis = diagnose(tmp_path)
    (finding,) = diagnosis.findings
    assert (diagnosis.outcome, finding.cause, finding.severity, finding.step) == (
        "stalled",
        "module-divergence",
        "error",
        3,
    )
    assert sorted(finding.modules) == ["tasks.0", "tasks.1"]


@pytest.fixture
def sound(tmp_path):
    return unpack("vision_skipped", tmp_path, fixed=True)


def test_ranks_that_agree_and_all_wait_point_to_the_hardware(sound, tmp_path):
    for folder, events in zip(sound, (300, 380), strict=True):
        hang_under_nccl(folder, events, DEVICE_WAIT)
    (finding,) = diagnose(tmp_path).findings
    assert (finding.cause, finding.confidence, finding.provisional) == (None, "possible", True)
    assert "the network, a GPU or a driver as possible, on host0" in finding.evidence[1]


@pytest.mark.parametrize(
    ("retired", "expected"),
    [(None, ("rank-stalled", "possible")), (True, ("rank-stalled", "likely")), (False, (None, "possible"))],
)
def test_the_flight_recorder_tells_a_busy_rank_from_one_that_waits_for_its_gpu(retired, expected, sound, tmp_path):
    for folder, events in zip(sound, (300, 380), strict=True):
        hang_under_nccl(folder, events, USER_LINE)
    if retired is not None:
        entry = {"retired": retired, "state": "scheduled", "profiling_name": "nccl:all_gather", "collective_seq_id": 7}
        (sound[0] / "flight.json").write_text(json.dumps({"entries": [entry]}))
    (finding,) = diagnose(tmp_path).findings
    assert (finding.cause, finding.confidence) == expected


def test_a_missing_rank_is_named_and_lowers_the_confidence(tmp_path):
    shutil.rmtree(unpack("vision_skipped_trainer", tmp_path)[3])
    diagnosis = diagnose(tmp_path)
    assert (diagnosis.findings[0].ranks, diagnosis.findings[0].confidence) == ([2], "likely")
    assert "no recording of rank 3" in diagnosis.notes[0]


def test_without_the_rank_at_fault_nobody_else_is_blamed(tmp_path):
    shutil.rmtree(unpack("vision_skipped_trainer", tmp_path)[2])
    top = diagnose(tmp_path).findings[0]
    assert top.cause is None
    assert "rank 2" in top.fix
