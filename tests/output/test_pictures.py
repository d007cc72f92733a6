"""What each picture holds. test_report.py has a browser draw them."""

import sys

import pytest

import zerowatch
from tests.catalogue import SCENARIOS, sampled
from tests.editing import rewrite, unpack
from tests.expectations import stored
from tests.simulated import large_model, replicated
from tests.written import module_event, recorder_in
from zerowatch._format import layout, notes
from zerowatch._output.pictures.drawing import NAMES

LARGEST_FIGURE = 300_000


def plot(name, picture, **options):
    return zerowatch.load(stored(name)).plot(picture, **options)


def marks(figure):
    return [note.text.removeprefix("<b>").removesuffix("</b>") for note in figure.layout.annotations]


def lanes(figure):
    return [label.partition("<br>")[0].strip() for label in figure.layout.yaxis.ticktext]


def labels(figure, name):
    return [label.strip() for trace in figure.data if trace.name.startswith(name) for label in trace.text]


@pytest.mark.parametrize("name", sampled(SCENARIOS, every=3))
def test_every_recording_has_every_picture(name):
    run = zerowatch.load(stored(name))
    for picture in NAMES:
        figure = run.plot(picture)
        assert figure.data or figure.layout.meta["instead"]
        assert len(figure.to_json()) < LARGEST_FIGURE


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("grpo_lora_deque", ["cause: hooks registered again", "raised IndexError"]),
        ("short_window", ["cause: Trainer ends a step, the engine does not", "raised AssertionError"]),
        ("oom_skip", ["cause: this pass of blocks.0 never ended", "raised RuntimeError"]),
        ("gather_in_forward", ["cause: a gather of weights in use", "raised RuntimeError"]),
        ("buffer_left_on_meta", ["raised RuntimeError"]),
        ("healthy_sft", []),
    ],
)
def test_the_timeline_marks_the_failure_and_its_cause(name, expected):
    assert marks(plot(name, "timeline")) == expected


def test_the_cause_is_marked_at_its_event():
    run = zerowatch.load(stored("grpo_lora_deque"))
    assert run.plot("timeline").layout.shapes[0].x0 == run.traces.query("rank == 0")["event"].iloc[-1]


def test_a_chosen_step_points_to_a_failure_outside_it():
    figure = plot("short_window", "timeline", step=0, rank=1)
    assert (lanes(figure), marks(figure)[-1]) == (["rank 1"], "later, step 3: raised AssertionError →")


def test_the_divergence_puts_the_first_difference_side_by_side():
    figure = plot("vision_skipped_3", "divergence")
    assert [mark.partition("</b>")[0] for mark in marks(figure)] == ["ranks 0,2", "rank 1"]
    assert labels(figure, "the first difference") == ["forward vision", "forward blocks"]
    assert labels(figure, "before")[:5] == labels(figure, "before")[5:]


def test_traces_show_a_registration_inside_the_recording():
    record, registrations = plot("grpo_lora_deque", "traces").data
    assert record.name.startswith("RECORD")
    assert [x > record.base[0] for x in registrations.x] == [False, False, True]


def test_traces_do_not_claim_a_mode_whose_changes_may_be_overwritten(tmp_path):
    recorder = recorder_in(tmp_path)
    recorder.note(notes.Trace(site=0, engine=0, coordinator="main", mode="COMPLETE", by="reset_step", length=1), pin=1)
    recorder.emit(module_event(1))
    for _ in range(250):
        recorder.note(notes.Impaired(reason="x" * (layout.NOTES_BYTES // 200)))
    figure = zerowatch.load(tmp_path).plot("traces")
    assert [(bars.name, *bars.text) for bars in figure.data] == [("not known: overwritten", "last seen: COMPLETE")]


def test_placements_single_out_the_stray():
    assert labels(plot("buffer_left_on_meta", "placements"), "stray") == ["blocks.0.table: on meta"]
    assert labels(plot("misplaced_batch", "placements"), "stray") == ["statistics: on meta", "(inputs).mask: on meta"]
    assert labels(plot("healthy_sft", "placements"), "stray") == []


def test_a_device_for_each_rank_is_no_stray(tmp_path):
    for rank, process in enumerate(unpack("healthy_sft", tmp_path)):
        rewrite(process, lambda kind, facts, r=rank: {**facts, "device": f"cuda:{r}"} if kind == "placement" else facts)
    title = zerowatch.load(tmp_path).plot("placements").layout.title.text
    assert "All tensors are on cuda:0" in title and "Alike on rank 1" in title


def test_the_gathered_figure_is_the_sum_of_the_all_gathers():
    run = zerowatch.load(stored("vision_skipped_3"))
    figure, sent = run.plot("memory", rank=0), run.collectives.query("rank == 0 and operation == 'all_gather'")
    elements = sent[sent["parameters"].map(len) > 0].groupby("step")["elements"].sum()
    assert list(figure.data[0].y) == (elements * 4 / 1024).round(2).tolist()
    assert "traffic, not what was held" in figure.layout.title.text


def test_the_curves_mark_the_nan_and_what_became_of_it():
    traces = {trace.name: list(trace.x) for trace in plot("nan_stays_in_weights", "curves").data}
    assert (traces["loss not finite, rank 1"], traces["loss not finite, rank 0"]) == ([2, 3, 4, 5], [3, 4, 5])
    assert traces["NaN gradient applied"][0] == 2 and "step skipped" not in traces


def test_64_ranks_are_two_groups(tmp_path):
    run = zerowatch.load(replicated("vision_skipped_3", tmp_path, 64))
    assert lanes(run.plot("timeline")) == lanes(run.plot("traces")) == ["rank 1", "ranks 0,2-63"]
    assert len(run.plot("memory").data) <= 4
    assert all(len(run.plot(name).to_json()) < 30_000 for name in NAMES)


def test_400_modules_and_long_steps_stay_small(tmp_path):
    large_model(tmp_path, steps=2, passes=100)
    run = zerowatch.load(tmp_path)
    timeline, placements = run.plot("timeline"), run.plot("placements")
    assert sum(len(bars.x) for bars in timeline.data) <= 500
    assert "Deeper modules are left out" in timeline.layout.title.text and "6,000" in timeline.layout.title.text
    assert labels(placements, "stray") == ["layers.17.part3.weight: on meta"] and len(labels(placements, "")) == 6


def test_an_empty_recording_has_figures_that_say_so(tmp_path):
    recorder_in(tmp_path)
    run = zerowatch.load(tmp_path)
    assert all(run.plot(name).layout.title.text.startswith("<b>No ") for name in NAMES)


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("canvas", {}, "there are timeline, divergence"),
        ("timeline", {"step": 99}, "the steps are 0 to 3"),
        ("timeline", {"rank": 7}, "no recording of rank 7"),
        ("memory", {"step": 1}, "only the timeline"),
        ("divergence", {"rank": 1}, "takes no rank"),
    ],
)
def test_a_wrong_request_is_explained(name, options, message):
    with pytest.raises(ValueError, match=message):
        plot("short_window", name, **options)


def test_without_plotly_the_error_says_how_to_get_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "plotly", None)
    with pytest.raises(ImportError, match=r"pip install plotly"):
        plot("short_window", "timeline")
