"""Stacks as they would stand on NCCL. These were written, not taken, and are model-labelled."""

import pytest

from tests.logs.reading import root

CALL = "_call_impl (torch/nn/modules/module.py:1)"
FETCH = ["synchronize (torch/cuda/streams.py:1)", "fetch_sub_module (deepspeed/runtime/zero/coordinator.py:1)", CALL]
READS_A_FLAG = ["has_overflow (deepspeed/runtime/zero/stage3.py:1)", "step (deepspeed/runtime/engine.py:1)"]
READS_A_MASK = ["_get_unpad_data (transformers/modeling_flash_attention_utils.py:1)", CALL]


def dumps(*stacks):
    return "".join(
        f"Process {100 + rank}: python\nPython v3.11\nzerowatch attach: rank {rank} of {len(stacks)} on a\n"
        "Thread 1 (idle)\n" + "".join(f"    {frame}\n" for frame in [*stack, "<module> (train.py:9)"])
        for rank, stack in enumerate(stacks)
    )


@pytest.mark.parametrize(
    ("stacks", "ranks", "cause", "confidence"),
    [
        ([FETCH, FETCH, ["recv (socket.py:1)", "reward (train.py:3)"]], [2], "rank-stalled", "likely"),
        ([FETCH, FETCH, READS_A_FLAG], [2], None, "possible"),
        ([FETCH, FETCH, READS_A_MASK], [2], None, "possible"),
        ([["log (train.py:4)"], FETCH, FETCH, ["parse (train.py:3)"]], [0, 3], None, "possible"),
        ([FETCH, FETCH], [], None, "possible"),
    ],
)
def test_who_is_blamed(stacks, ranks, cause, confidence):
    finding = root(dumps(*stacks))
    assert (finding.ranks, finding.cause, finding.confidence) == (ranks, cause, confidence)


def test_a_paste_without_its_heading():
    assert "waiting for the weights" in root(dumps(FETCH).partition("on a\n")[2]).evidence[0]
