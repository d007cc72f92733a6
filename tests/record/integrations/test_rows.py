"""The recorded rows, against what each pass of a real job was given."""

import json

import pytest

import zerowatch
from tests import jobs

pytestmark = pytest.mark.live
SCRIPT = jobs.TESTS / "scenarios" / "draws_rows.py"


def given(console):
    return [json.JSONDecoder().raw_decode(text)[0] for text in console.split("GIVEN ")[1:]]


@pytest.fixture(scope="module")
def loops(warm, tmp_path_factory):
    work = tmp_path_factory.mktemp("loops")
    warm.start(SCRIPT, work, [], jobs.rank_envs())
    warm.wait()
    return given((work / "console.log").read_text()), zerowatch.load(work / "zerowatch-runs")


def pairs(loops, kind):
    passes, run = loops
    recorded = run.rows.groupby(["rank", "step"]).last()
    found = [(rows, recorded.loc[rank, step]) for name, rank, step, rows in passes if name == kind]
    assert len(found) >= 8
    return found


@pytest.mark.parametrize("kind", ["shuffled", "workers", "prepared", "skipped"])
def test_a_loops_rows_are_exact(loops, kind):
    assert all((batch.rows, batch.exact) == (rows, True) for rows, batch in pairs(loops, kind))


def test_a_loop_that_draws_ahead_gets_no_exact_rows(loops):
    passes, run = loops
    recorded = run.rows.groupby(["rank", "step"]).last()
    ahead = [(rows, (rank, step)) for kind, rank, step, rows in passes if kind == "ahead"]
    known = [(rows, recorded.loc[place]) for rows, place in ahead if place in recorded.index]
    assert len(known) == len(ahead) - 2  # the last batch of each rank comes with no draw
    assert all(set(rows) < set(batch.rows) and not batch.exact for rows, batch in known)


def test_nor_does_one_that_draws_before_its_backward(loops):
    assert all(set(rows) < set(batch.rows) and not batch.exact for rows, batch in pairs(loops, "between"))


def test_skipped_batches_count_toward_the_position(loops):
    assert min(batch.position for _, batch in pairs(loops, "skipped")) == 2


def test_a_stream_has_positions(loops):
    assert all(
        (batch["data"], batch.rows, batch.position) == ("stream", [], rows[0] // 4)
        for rows, batch in pairs(loops, "stream")
    )


def test_a_collators_error_names_its_batch_with_or_without_workers(loops):
    findings = {finding.ranks[0]: finding for finding in loops[1].findings if finding.error}
    assert [[batch["rows"] for batch in findings[rank].batches] for rank in (0, 1)] == [[[4, 5, 6, 7]]] * 2
    assert "The loop had got to row 7." in findings[0].evidence and "print row 7;" in findings[0].fix
    assert "print rows [4, 5, 6, 7];" in findings[1].fix


@pytest.mark.parametrize(
    "stack", [pytest.param("current", marks=pytest.mark.long), pytest.param("2025-11", marks=pytest.mark.slow)]
)
def test_a_trainers_rows_through_accumulation_epochs_and_a_resume(stack, tmp_path):
    job = jobs.run(tmp_path, SCRIPT.name, [*jobs.torchrun(), "train.py", "trainers"], stack_name=stack)
    assert job.process.returncode == 0, job.console[-3000:]
    table = zerowatch.load(job.recording).rows
    for rank in (0, 1):
        passes = [each for each in given(job.console) if each[1] == rank]
        recorded = list(table[table["rank"] == rank].itertuples())
        assert len(passes) == 18
        for number, ((kind, _, step, rows), batch) in enumerate(zip(passes, recorded, strict=True)):
            assert (batch.step, batch.micro_batch, batch.exact) == (step, number % 2, True)
            if kind == "dispatched":
                assert (batch.data, batch.position) == ("stream", rows[0] // 4)
            else:
                assert (batch.data, batch.rows) == ("training", rows)
