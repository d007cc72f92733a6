"""Ranks are compared by sequence: the first difference is found however far each rank has got, and only that is."""

from hypothesis import given
from hypothesis import strategies as st

from tests.written import recorder_in
from zerowatch._diagnose.model.ranks.alignment import align
from zerowatch._format import layout, notes, tables
from zerowatch._read.run import find_runs

LANE, CALLS, STEP_LENGTH = "0", 4, 5
COLLECTIVE = st.tuples(st.integers(1, CALLS), st.integers(1, 3))  # a call and its size


def write_rank(folder, rank, world, collectives):
    recorder = recorder_in(folder, rank, world)
    recorder.note(notes.Probe(name="collectives", problem=None), pin=1)
    recorder.define("names", tables.Group(lane=LANE, ranks=[[0, world]], backend="nccl"))
    numbers = {}  # each rank numbers its calls in an order of its own
    for call in range(1, CALLS + 1):
        numbers[call] = (call + rank) % CALLS + 1
        facts = {"operation": "all_gather", "dtype": "float32", "parameters": [[call, 1]], "site": 0, "grad": None}
        recorder.define("names", tables.Call(id=numbers[call], lane=LANE, key=call, **facts))
        recorder.history.lane_of[layout.COLLECTIVE | numbers[call] << layout.INDEX_SHIFT] = LANE, call
    for count, (call, size) in enumerate(collectives, 1):
        recorder.emit(layout.COLLECTIVE | numbers[call] << layout.INDEX_SHIFT | size << layout.SIZE_SHIFT)
        recorder.set_step(count // STEP_LENGTH)


def aligned(folder, sequences):
    for rank, sequence in enumerate(sequences):
        write_rank(folder, rank, len(sequences), sequence)
    return align(find_runs([folder])[-1])


@given(common=st.lists(COLLECTIVE, min_size=1, max_size=80), data=st.data())
def test_a_rank_that_is_only_behind_is_awaited_and_not_blamed(tmp_path_factory, common, data):
    lengths = data.draw(st.lists(st.integers(1, len(common)), min_size=2, max_size=4))
    alignment = aligned(tmp_path_factory.mktemp("run"), [common[:length] for length in lengths])
    ahead = {rank: min(lengths) for rank, length in enumerate(lengths) if length > min(lengths)}
    assert (alignment.conflict, alignment.lost_conflict) == ({}, False)
    assert {rank: entry.count for rank, entry in alignment.pending.items()} == ahead
    assert alignment.awaited == [rank for rank in range(len(lengths)) if ahead and rank not in ahead]


@given(
    common=st.lists(COLLECTIVE, max_size=60),
    pair=st.lists(COLLECTIVE, min_size=2, max_size=2, unique=True),
    afterwards=st.lists(st.lists(COLLECTIVE, max_size=60), min_size=2, max_size=4),
    odd=st.integers(0, 3),
)
def test_the_first_difference_is_found_whatever_follows(tmp_path_factory, common, pair, afterwards, odd):
    odd %= len(afterwards)
    sequences = [[*common, pair[rank == odd], *rest] for rank, rest in enumerate(afterwards)]
    conflict = aligned(tmp_path_factory.mktemp("run"), sequences).conflict
    assert [conflict[rank].count for rank in range(len(sequences))] == [len(common)] * len(sequences)
    assert [rank for rank, entry in sorted(conflict.items()) if entry.key == conflict[odd].key] == [odd]
