"""Under NCCL the CPU runs ahead of a stuck collective. Real gloo recordings, cut short, stand in for that."""

import json
import shutil

import pytest

from tests.editing import diagnose, hang_under_nccl, rewrite, unpack
from zerowatch._diagnose.model.case import Case
from zerowatch._output.terminal import render_finding
from zerowatch._read.run import find_runs


def inside(library, function):
    return [{"file": "library.py", "line": 1, "function": function, "library": library, "name": function}]


USER_LINE = [{"file": "/project/train.py", "line": 9, "function": "log_loss"}]
DEVICE_WAIT = inside("torch.cuda", "synchronize")
LEAVING = inside("torch.distributed.distributed_c10d", "destroy_process_group")
JOINING = inside("torch.distributed.distributed_c10d", "init_process_group")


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


def test_ranks_that_agree_and_all_wait_in_a_collective_point_to_the_hardware(sound, tmp_path):
    for folder in sound:
        hang_under_nccl(folder, 300, inside("torch.distributed.distributed_c10d", "barrier"))
    (finding,) = diagnose(tmp_path).findings
    assert (finding.cause, finding.confidence, finding.provisional) == (None, "possible", True)
    assert "the network, a GPU or a driver as possible, on host0" in finding.evidence[1]


@pytest.mark.parametrize(
    ("stack", "events", "cause", "says"),
    [
        (DEVICE_WAIT, (300, 380), "rank-stalled", "rank 0 has stopped"),
        (DEVICE_WAIT, (300, 300), None, "waiting for their GPUs"),
        (LEAVING, (300, 300), None, "hang in destroy_process_group"),
        (JOINING, (300, 300), None, "waiting to form the process group"),
    ],
)
def test_no_other_wait_is_blamed_on_the_network(stack, events, cause, says, sound, tmp_path):
    for folder, count in zip(sound, events, strict=True):
        hang_under_nccl(folder, count, stack)
    (finding,) = diagnose(tmp_path).findings
    assert (finding.cause, finding.confidence, says in finding.summary) == (cause, "possible", True)
    assert "network" not in render_finding(finding, None)


@pytest.mark.parametrize(
    ("torch", "variables", "advice"),
    [
        ("2.6.0", {}, "TORCH_NCCL_TRACE_BUFFER_SIZE=2000"),
        ("2.9.0", {"TORCH_FR_BUFFER_SIZE": "0"}, "TORCH_FR_BUFFER_SIZE=2000"),
        ("2.13.0", {}, "gave no dump"),
    ],
)
def test_the_advice_names_a_variable_that_this_torch_reads(torch, variables, advice, sound, tmp_path):
    def change(kind, facts):
        return facts | {"versions": {"versions": {"torch": torch}}, "process": {"environment": variables}}.get(kind, {})

    for folder, events in zip(sound, (300, 380), strict=True):
        hang_under_nccl(folder, events, USER_LINE)
        rewrite(folder, change)
    assert advice in " ".join(diagnose(tmp_path).findings[0].evidence)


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
