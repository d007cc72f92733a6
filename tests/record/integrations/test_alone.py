"""What each integration records when it is the only one."""

from pathlib import Path

import pytest

from tests import jobs
from tests.written import all_codes, read_back
from zerowatch._diagnose.model.replay.actions import describe_collective
from zerowatch._format import layout, notes, tables

pytestmark = [pytest.mark.live, pytest.mark.long]


@pytest.fixture
def alone(warm, tmp_path):
    def run(*integrations):
        warm.start(Path(__file__).with_name("alone.py"), tmp_path, integrations, jobs.rank_envs(world=1))
        assert warm.wait() == [0], (tmp_path / "console.log").read_text()[-3000:]
        process = read_back(tmp_path / "recording")
        assert [note.problem for note in process.pinned(notes.Probe)] == [None] * len(integrations)
        return process

    return run


def indexes_of(process, kind):
    return [index for its_kind, index, _ in map(layout.split_code, all_codes(process)) if its_kind == kind]


def phases_of(process):
    return [process.names.phase(index).name for index in indexes_of(process, layout.PHASE)]


def test_deepspeed_modules(alone):
    process = alone("deepspeed_modules")
    forward = [process.names.module(index).name for index in indexes_of(process, layout.FORWARD)]
    assert forward == ["", "embed", "blocks", "blocks.0", "blocks.0.norm", "blocks.0.up", "blocks.0.down", "head"]
    assert len(indexes_of(process, layout.FORWARD_END)) == len(forward)
    assert len(indexes_of(process, layout.BACKWARD)) == len(forward)
    assert indexes_of(process, layout.COLLECTIVE) == []


def test_deepspeed_engine(alone):
    process = alone("deepspeed_engine")
    assert [(engine.stage, engine.accumulation, engine.world) for engine in process.pinned(notes.Engine)] == [(3, 1, 1)]
    assert phases_of(process) == ["initialize", *["forward", "backward", "step"] * 2]
    assert process.stream.tail.step == 2


def test_deepspeed_coordinator(alone):
    process = alone("deepspeed_coordinator")
    assert [note.mode for note in process.notes(notes.Trace)][-2:] == ["RECORD", "COMPLETE"]
    assert [note.ids for note in process.notes(notes.Register)] == [[[0, 8]]]
    assert len(process.notes(notes.Destroy)) == 1


def test_deepspeed_gathers(alone):
    process = alone("deepspeed_gathers")
    gather = process.last(notes.Gather)
    assert (gather.parameters, gather.modifier_rank) == ([[7, 1]], 0)
    assert process.names.site(gather.site).frames[0].function == "deepspeed_gathers"


def test_deepspeed_changes(alone):
    process = alone("deepspeed_changes", "deepspeed_engine")  # which tells it of each engine and pass
    assert process.last(notes.LateParameters).parameters == ["late.weight", "late.bias"]


def test_deep(alone):
    assert [(note.parameters, note.modifier_rank) for note in alone("deep").notes(notes.Write)] == [([7], None)]


def test_weights(alone):
    process = alone("weights")
    assert process.pinned(notes.Partitioned)[0].first == 0
    assert process.last(notes.Copy).parameter == 7
    save = process.last(notes.EmptySave)
    assert (save.path, save.empty, save.tensors) == ("model.pt", 8, 8)


def test_torch_collectives(alone):
    process = alone("torch_collectives")
    assert [describe_collective(process, code) for code in all_codes(process)] == [
        "all_reduce of 3 float32 elements",
        "broadcast of 5 int64 elements",
    ]
    assert [(group.backend, group.timeout, group.owner) for group in process.rows(tables.Group)] == [
        ("gloo", 120, "default")
    ]


def test_torch_data(alone):
    assert [note.batches for note in alone("torch_data").notes(notes.DataEnd)] == [4]


def test_exceptions(alone):
    error = alone("exceptions").last(notes.PrintedError)
    assert (error.type, error.frames[-1].function) == ("RuntimeError", "exceptions")
    assert "(2x3 and 4x5)" in error.message


def test_accelerate(alone):
    note = alone("accelerate").last(notes.Accelerator)
    assert (note.configured_stage, note.runs, note.world) == (3, "DEEPSPEED", 1)


def test_transformers_generation(alone):
    process = alone("transformers_generation")
    generation = process.last(notes.Generate)
    assert (generation.prompt_shape, generation.max_new_tokens, generation.synced) == ([2, 8], 3, False)
    assert phases_of(process) == ["generate"]


def test_transformers_trainer(alone):
    process = alone("transformers_trainer")
    trainer = process.last(notes.Trainer)
    assert (trainer.batches_per_epoch, trainer.accumulation, trainer.has_engine) == (5, 2, False)
    assert process.stream.tail.step == 2


def test_trl(alone):
    process = alone("trl")
    assert phases_of(process) == ["weight-sync"]
    assert len(indexes_of(process, layout.PHASE_RAISED)) == 1
