import threading

from tests.written import all_codes, module_event, read_back, recorder_in
from zerowatch._format import layout, notes, tables
from zerowatch._record.storage import files


def test_every_event_can_be_rebuilt_after_both_rings_have_wrapped(tmp_path):
    recorder, written = recorder_in(tmp_path), []
    for step in range(20_000):
        for index in range(1, 31 if step != 7 else 12):
            written.append(module_event(index))
            recorder.emit(written[-1])
        recorder.set_step(step + 1)
    process = read_back(tmp_path)
    assert process.stream.ring_first > 0
    assert len(process.notes(notes.Chapter)) < 20_000
    assert all_codes(process) == written
    assert [chapter.step for chapter in process.stream.chapters()] == list(range(20_001))
    assert process.damage == []


def test_the_first_note_of_each_pin_outlives_the_ring(tmp_path):
    recorder = recorder_in(tmp_path)
    for turn in range(40_000):
        recorder.note(notes.Role(model=turn, role="x" * 50), pin=turn == 5)
    turns = [note.model for note in read_back(tmp_path).notes(notes.Role)]
    assert turns[:2] == [0, 5]
    assert turns[2] > 10_000
    assert turns[2:] == list(range(turns[2], 40_000))


def test_a_flood_of_tables_leaves_room_for_the_crash(tmp_path):
    recorder = recorder_in(tmp_path)
    for share in files.JOURNAL_SHARES.keys() - {"ending"}:
        while recorder.define(share, tables.Pattern(id=1, codes="x" * 100_000)):
            pass
    recorder.keep(notes.Exit(code=3))
    assert read_back(tmp_path).pinned(notes.Exit)[0].code == 3


def test_the_files_cannot_outgrow_64_mb():
    rings = layout.EVENT_SLOTS * layout.EVENT.size + layout.NOTES_BYTES
    assert sum(files.JOURNAL_SHARES.values()) + rings < 60_000_000


def test_threads_lose_nothing(tmp_path):
    recorder = recorder_in(tmp_path)

    def work(index):
        for turn in range(20_000):
            recorder.emit(module_event(index))
            if turn % 100 == 0:
                recorder.note(notes.DataEnd(batches=1))
                recorder.cut()

    recorder.emit(module_event(1))
    threads = [threading.Thread(target=work, args=(index,)) for index in (1, 2, 3)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    recorder.set_step(1)
    process = read_back(tmp_path)
    assert sorted(all_codes(process))[1:] == [module_event(index) for index in (1, 2, 3) for _ in range(20_000)]
    assert len(process.notes(notes.DataEnd)) == 600
