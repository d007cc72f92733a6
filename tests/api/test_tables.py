"""The tables and questions of `zerowatch.load`, on real recordings."""

import subprocess
import sys

import pytest

import zerowatch
from tests.editing import unpack
from tests.expectations import stored
from tests.jobs import ROOT
from tests.simulated import large_model
from tests.written import module_event, recorder_in
from zerowatch._format import layout, notes

TABLES = ("events", "collectives", "modules", "parameters", "placements", "steps", "traces", "gathers", "memory")


def rows(frame, *columns):
    """With None for every kind of missing value."""
    frame = frame[list(columns)].astype(object)
    return [tuple(row) for row in frame.where(frame.notna(), None).to_numpy().tolist()]


@pytest.fixture(scope="module")
def window():
    return zerowatch.load(stored("short_window"))


@pytest.fixture(scope="module")
def hang():
    return zerowatch.load(stored("vision_skipped_3"))


@pytest.fixture(scope="module")
def meta():
    return zerowatch.load(stored("buffer_left_on_meta"))


def test_the_run_itself(window):
    assert (window.outcome, window.ranks, window.versions["deepspeed"]) == ("crashed", [0, 1], "0.15.4")
    assert [finding.cause for finding in window.findings] == ["short-accumulation-window"]


def test_events_have_names_and_times(window):
    events = window.events.query("rank == 1 and step == 2 and module == 'model.embed_tokens'")
    assert rows(events, "kind", "phase", "model") == [
        ("forward", "forward", "Qwen2ForCausalLM"),
        ("forward_end", "forward", "Qwen2ForCausalLM"),
        ("backward", "backward", "Qwen2ForCausalLM"),
    ]
    assert events["time"].notna().all() and events["time"].is_monotonic_increasing
    assert rows(window.events_of(2, 1), "event", "kind") == rows(
        window.events.query("rank == 1 and step == 2"), "event", "kind"
    )


def test_collectives_line_up_until_the_ranks_part(hang):
    sent = hang.collectives.groupby(["group", "sequence"], observed=True)["operation"].nunique()
    last = hang.collectives.groupby("rank").tail(1)
    assert sent[sent > 1].index.tolist() == rows(last, "group", "sequence")[:1]
    assert rows(last, "rank", "operation", "parameters") == [
        (0, "reduce_scatter", ()),
        (1, "all_gather", ("blocks.0.norm.weight", "blocks.0.norm.bias")),
        (2, "reduce_scatter", ()),
    ]


def test_modules_and_parameters(meta):
    assert (len(meta.modules), len(meta.parameters)) == (13, 14)
    assert rows(meta.modules.iloc[[0, 1, 6]], "module", "type", "parent", "depth", "elements") == [
        ("", "TinyLM", None, 0, 0),
        ("embed", "Embedding", "", 1, 2048),
        ("blocks.1.up", "Linear", "blocks.1", 3, 2112),
    ]
    assert rows(meta.parameters.head(1), *meta.parameters.columns) == [
        ("TinyLM", "embed.weight", "embed", (64, 32), 2048, "float32", True, False, 0)
    ]


def test_placements(meta):
    strays = meta.placements.query("rank == 0 and device == 'meta' and kind != 'local'")
    assert rows(strays, "when", "step", "name", "kind") == [
        ("setup", None, "blocks.0.table", "buffer"),
        ("failure", 0, "blocks.0.table", "buffer"),
    ]


def test_steps_and_gathers(window):
    assert rows(window.steps.query("rank == 0"), "step", "finished", "micro_batches", "engine_step") == [
        (0, True, 2, 1),
        (1, True, 2, 2),
        (2, True, 1, 2),
        (3, False, None, None),
    ]
    gathers = window.gathers.query("rank == 0")
    assert gathers["step"].tolist() == [1, 2, 3]
    # lm_head is tied to the embedding, and a gather names a tied weight once.
    assert set(gathers["parameters"].iloc[0]) == set(window.parameters.drop_duplicates("ds_id")["parameter"])


def test_traces(hang):
    assert rows(hang.traces.query("rank == 1"), "step", "change") == [
        (0, "hooks registered"),
        (0, "RECORD"),
        (1, "COMPLETE"),
        (3, "INVALID"),
    ]


def test_memory(hang):
    assert hang.memory.query("rank == 0 and step == 1")["phase"].dropna().tolist() == ["forward", "backward", "step"]
    assert hang.memory["host_bytes"].min() > 1 << 20 and hang.memory["device_bytes"].isna().all()


def test_active(window, meta):
    assert rows(window.active(), "module", "reason", "since_step") == [
        ("model.embed_tokens", "backward", 2),
        (None, "gather", 3),
    ]
    assert meta.active()["module"].tolist() == ["", "blocks", "blocks.0"]
    assert meta.active(event=0).empty
    with pytest.raises(ValueError, match="no event 9999"):
        meta.active(event=9999)
    with pytest.raises(ValueError, match="no recording of rank 5, only of ranks 0-1"):
        meta.active(rank=5)


def test_who_was_follows_the_renumbering():
    run = zerowatch.load(stored("grpo_lora_deque"))
    assert rows(run.who_was(148), "module", "from_step", "until_step") == [
        ("base_model.model.lm_head", 0, 1),
        ("", 1, None),
    ]
    assert run.who_was(74, step=1)["module"].tolist() == [""]
    assert run.who_was(9999).empty and run.who_was(-1).empty


def test_diff(hang, window):
    assert hang.diff(2, 1, other_rank=0).empty
    skipped = ("forward vision", "forward vision.0", "forward vision.1", "forward vision.2")
    for difference in (hang.diff(3, other_rank=0), hang.diff(3, other_step=2)):
        assert rows(difference, *difference.columns)[0] == (2, "forward embed", (), skipped)
    good = zerowatch.load(stored("short_window", fixed=True))
    assert window.diff(1, other=good).empty
    assert [len(calls) for calls in window.diff(2, other=good)["only_there"]] == [63]
    with pytest.raises(ValueError, match="no whole step 9; its steps are 0 to 3"):
        hang.diff(9, other_rank=0)
    with pytest.raises(ValueError, match="say what to compare with"):
        hang.diff(2)


def test_coverage_of_a_whole_recording(hang):
    columns = "overwritten_events", "timed_from_step", "notes_from_step", "lost_steps", "damage"
    assert rows(hang.coverage, *columns) == [(0, 0, 0, 0, "")] * 3
    assert hang.coverage["events"].tolist() == hang.events.groupby("rank").size().tolist()


def test_coverage_names_damage(tmp_path):
    (unpack("buffer_left_on_meta", tmp_path)[1] / layout.NOTES_FILE).write_bytes(b"")
    damage = zerowatch.load(tmp_path).coverage["damage"].tolist()
    assert damage[0] == "" and "notes.ring: cut short" in damage[1]


def test_overwritten_events_are_reported_and_rebuilt(tmp_path):
    large_model(tmp_path, steps=400)
    run, per_step = zerowatch.load(tmp_path), 805
    [(events, overwritten, timed_from)] = rows(run.coverage, "events", "overwritten_events", "timed_from_step")
    assert (events, overwritten, timed_from) == (400 * per_step, 400 * per_step - layout.EVENT_SLOTS, 75)
    assert run.events["step"].min() == 75
    assert len(run.events_of(3)) == per_step and run.events_of(3)["time"].isna().all()
    assert "overwritten up to 59,856 events" in repr(run) and "59,856" in run._repr_html_()


def test_overwritten_notes_are_reported_even_if_every_step_is_in_the_journal(tmp_path):
    recorder = recorder_in(tmp_path)
    for step in range(30):
        recorder.emit(module_event(step + 1))
        for _ in range(20):
            recorder.note(notes.Impaired(reason="x" * (layout.NOTES_BYTES // 200)))
        recorder.set_step(step + 1)
    assert zerowatch.load(tmp_path).coverage["notes_from_step"].tolist() == [21]


@pytest.mark.parametrize("name", ["short_window", "fell_back_to_ddp"])
def test_every_column_is_documented(name):
    run, manual = zerowatch.load(stored(name)), (ROOT / "docs/notebooks.md").read_text()
    for table in (*TABLES, "coverage", "curves", "usage", "ledger", "peaks"):
        line = next(line for line in manual.splitlines() if line.startswith(f"| `{table}` "))
        assert [column for column in getattr(run, table).columns if f"`{column}`" not in line] == []


def test_tables_import_neither_torch_nor_plotly():
    code = (
        f"import sys, zerowatch; run = zerowatch.load({str(stored('short_window'))!r}); run._repr_html_()\n"
        f"[getattr(run, table) for table in {TABLES}]; assert not {{'torch', 'plotly'}} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)
