"""The reader may lose what is damaged. It never returns anything that was not written."""

from hypothesis import given
from hypothesis import strategies as st

from zerowatch._format import layout
from zerowatch._read.files import read_events, read_lines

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
    kept = [(number, text.decode()) for number, text in lines.by_kind.get("k", [])]
    assert lines.by_kind.keys() <= {"k"}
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
