"""The reader may lose what is damaged. It never returns anything that was not written."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zerowatch._format import layout
from zerowatch._read.files import read_events
from zerowatch._read.lines import read_lines

PATCHES = st.lists(st.tuples(st.integers(0, 10_000), st.binary(min_size=1, max_size=7)), max_size=3)


def damaged(data, patches):
    data = bytearray(data)
    for place, patch in patches:
        start = place % len(data)
        data[start : start + len(patch)] = patch
    return bytes(data)


@given(texts=st.lists(st.text("abc{}: ", max_size=30), min_size=1, max_size=20), patches=PATCHES)
def test_lines(tmp_path_factory, texts, patches):
    folder, written = tmp_path_factory.mktemp("lines"), list(enumerate(texts, 1))
    (folder / "file").write_bytes(damaged(b"".join(layout.join_line(n, "k", text) for n, text in written), patches))
    lines = read_lines(folder, "file")
    kept = [(number, text.decode()) for number, text in lines.texts("k")]
    assert lines.rows.keys() <= {"k"}
    assert set(kept) <= set(written)
    assert len(kept) >= len(written) - 2 * len(patches)


@given(codes=st.lists(st.integers(1, 1 << 62), min_size=1, max_size=40), patches=PATCHES)
def test_events(tmp_path_factory, codes, patches):
    folder, slots = tmp_path_factory.mktemp("events"), [bytes(layout.EVENT.size)]
    for number, code in enumerate(codes, 1):
        time = 1_700_000_000_000_000_000 + number
        slots.append(layout.EVENT.pack(number, time, code, number ^ time ^ code))
    (folder / layout.EVENTS_FILE).write_bytes(damaged(b"".join(slots), patches))
    read = read_events(folder).between(0, len(codes)).tolist()
    assert all(seen in (0, code) for seen, code in zip(read, codes, strict=True))
    assert read.count(0) <= 2 * len(patches)


LINES = st.tuples(st.integers(0, 10**9), st.sampled_from(["k", "kind", "other-kind"]), st.text("abc{}: é", max_size=9))


@given(
    written=st.lists(LINES, max_size=12), repeats=st.sampled_from([1, 20]), patches=PATCHES, zeros=st.integers(0, 40)
)
def test_all_lines_at_once_are_read_as_each_alone(tmp_path_factory, written, repeats, patches, zeros):
    folder, data = tmp_path_factory.mktemp("lines"), b"".join(layout.join_line(*line) for line in written) * repeats
    data = (damaged(data, patches) if data else data) + bytes(zeros)
    (folder / "file").write_bytes(data)
    alone = [layout.split_line(line.lstrip(b"\0")) for line in data.rstrip(b"\0").split(b"\n") if line]
    lines = read_lines(folder, "file")
    together = [(number, kind.encode(), text) for kind in lines.rows for number, text in lines.texts(kind)]
    assert sorted(together) == sorted(filter(None, alone))
    assert lines.damaged == alone.count(None)


@pytest.mark.parametrize("count", [5, layout.EVENT_SLOTS - 1, layout.EVENT_SLOTS + 9000, 3 * layout.EVENT_SLOTS + 1])
def test_the_newest_events_alone_are_the_end_of_all_and_count_the_same_losses(tmp_path, count):
    numbers = np.arange(max(1, count - layout.EVENT_SLOTS + 1), count + 1, dtype=np.uint64)
    slots = np.zeros((layout.EVENT_SLOTS, 4), np.uint64)
    slots[numbers % layout.EVENT_SLOTS] = np.stack([numbers, numbers + 7, numbers * 3, 0 * numbers], axis=1)
    slots[:, 3] = slots[:, 0] ^ slots[:, 1] ^ slots[:, 2]
    slots[[int(numbers[2]) % layout.EVENT_SLOTS, (count - 1) % layout.EVENT_SLOTS], 1] += 1
    (tmp_path / layout.EVENTS_FILE).write_bytes(slots.tobytes())
    expected = numbers * 3
    expected[[2, -2]] = 0
    for most in (None, 3, 10_000):
        events = read_events(tmp_path, most)
        assert (events.end, events.lost) == (count, 2)
        assert np.array_equal(events.codes, expected[-(most or 0) :])
