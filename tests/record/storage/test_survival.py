"""Recordings after SIGKILL, and long after their cause."""

import os
import random
import shutil
import signal
import sys
import time
import tracemalloc

import pytest

from tests import jobs
from tests.editing import diagnose, unpack
from tests.expectations import RECORDINGS
from tests.written import all_codes
from zerowatch._format import layout, notes
from zerowatch._read.run import find_runs


@pytest.mark.live
@pytest.mark.parametrize("kills", [pytest.param(5, marks=pytest.mark.long), pytest.param(100, marks=pytest.mark.slow)])
def test_a_rank_killed_at_a_random_moment_keeps_every_completed_event(kills, warm, tmp_path):
    chance = random.Random(kills)
    for turn in range(kills):
        work = tmp_path / str(turn)
        work.mkdir()
        counts = [work / f"count{rank}" for rank in range(2)]
        for count in counts:
            count.write_bytes(bytes(8))
        pids = warm.start(jobs.TESTS / "scenarios" / "until_killed.py", work, [], jobs.rank_envs())
        deadline = time.monotonic() + 60
        while not any(counts[1].read_bytes()) and time.monotonic() < deadline:
            time.sleep(0.01)
        time.sleep(chance.uniform(0, 0.25))
        for pid in reversed(pids):
            os.kill(pid, signal.SIGKILL)
        warm.wait()
        for process, count in zip(find_runs([work])[0].processes, counts, strict=True):
            completed = int.from_bytes(count.read_bytes(), sys.byteorder)
            recorded = sum(code & layout.KIND_MASK == layout.FORWARD_END for code in all_codes(process))
            assert (process.damage, recorded - completed) in (([], 0), ([], 1))  # it may die between the two
        assert completed > 0
        shutil.rmtree(work)


@pytest.mark.live
@pytest.mark.slow
@pytest.mark.parametrize(("fault", "cause"), [("--copy", "copy-of-partitioned"), ("--diverge", "module-divergence")])
def test_a_cause_at_step_1_outlives_many_wraps_of_the_rings(fault, cause, warm, tmp_path):
    warm.start(jobs.TESTS / "scenarios" / "long_after.py", tmp_path, [fault, "--wraps", "3"], jobs.rank_envs())
    warm.wait()
    process = find_runs([tmp_path])[0].first
    assert process.stream.end > 3 * layout.EVENT_SLOTS
    assert process.last(notes.Exit).number > 2.5 * len(process.notes(notes.Gather))
    (finding,) = (finding for finding in diagnose(tmp_path).findings if finding.severity != "info")
    assert (finding.cause, finding.confidence) == (cause, "established")
    assert finding.step == 1 or "first run at step 1," in finding.evidence[0]


def test_an_event_with_a_huge_number_allocates_nothing_large(tmp_path):
    ring = unpack("healthy_sft", tmp_path)[0] / layout.EVENTS_FILE
    number = 1 << 47
    ring.write_bytes(layout.EVENT.pack(number, 5, 17, number ^ 5 ^ 17) + ring.read_bytes()[layout.EVENT.size :])
    tracemalloc.start()
    notes = diagnose(tmp_path).notes
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "events.ring" in notes[0]
    assert peak < 100 << 20


@pytest.mark.parametrize("release", ["8c2509b", "6f40c76"])
def test_a_recording_of_a_release_opens_whole(release):
    """Each sample was made by that release, and is never made again."""
    sample = RECORDINGS / "releases" / f"{release}.zip"
    diagnosis = diagnose(sample)
    finding = diagnosis.findings[0]
    assert (finding.cause, finding.step, diagnosis.notes) == ("short-accumulation-window", 3, [])
    assert all(all_codes(find_runs([sample])[0].first))
