"""Whatever is written to a ring, and however often it wraps, the reader gets the newest of it, whole and in order."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.written import all_codes, module_event, read_back, recorder_in
from zerowatch._format import layout
from zerowatch._read.lines import read_lines
from zerowatch._record.storage.files import LineRing

RING_BYTES, LONGEST_TEXT = 512, 90
STEP = st.lists(st.tuples(st.lists(st.integers(1, 6), min_size=1, max_size=12), st.integers(1, 4)), max_size=3)


@given(lengths=st.lists(st.integers(0, LONGEST_TEXT), min_size=1, max_size=60))
def test_the_ring_of_lines_keeps_the_newest(tmp_path_factory, lengths):
    folder = tmp_path_factory.mktemp("ring")
    ring, written = LineRing(folder / "ring", RING_BYTES), {}
    for number, length in enumerate(lengths, 1):
        written[number] = b"x" * length
        ring.append(layout.join_line(number, "k", written[number].decode()))
    lines = read_lines(folder, "ring")
    kept = lines.texts("k")
    assert kept == list(written.items())[-len(kept) :]
    assert lines.damaged <= 1
    # At most a line's worth is lost at the ring's end, and another where the newest cut into an old one.
    size = sum(len(layout.join_line(number, "k", text.decode())) for number, text in kept)
    assert len(kept) == len(written) or size > RING_BYTES - 2 * (LONGEST_TEXT + 20)


@given(steps=st.lists(st.tuples(STEP, st.integers(1, 5)), min_size=1, max_size=6))
def test_the_reader_rebuilds_every_event_that_the_ring_has_overwritten(tmp_path_factory, steps):
    """A step is some passes, each repeated; and steps repeat too. The history leaves all such repeats out."""
    folder = tmp_path_factory.mktemp("run")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(layout, "EVENT_SLOTS", 64)
        patch.setattr(layout, "NOTES_BYTES", 1024)
        recorder, written = recorder_in(folder), []
        for passes, step_repeats in steps:
            for _ in range(step_repeats):
                for modules, pass_repeats in passes:
                    for code in [module_event(index) for index in modules] * pass_repeats:
                        recorder.emit(code)
                        written.append((recorder.step, code))
                        if len(written) % 50 == 0:
                            recorder.cut()
                recorder.set_step(recorder.step + 1)
        process = read_back(folder)
        assert all_codes(process) == [code for _, code in written]
        steps_read = [chapter.step for chapter in process.stream.chapters() for _ in range(chapter.first, chapter.end)]
        assert steps_read == [step for step, _ in written]
        assert process.damage == []
