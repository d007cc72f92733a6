"""The parts of a rehearsal that need no job."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.rehearsals.workspace import MODEL
from zerowatch._cli import main
from zerowatch._known.schedule import Schedule
from zerowatch._overrides.shrinking import shrink


@given(
    batches=st.integers(1, 5000),
    accumulation=st.integers(1, 64),
    epochs=st.sampled_from([0.1, 1, 2.5]),
    most=st.integers(-1, 50),
)
def test_compression_neither_hides_nor_invents(batches, accumulation, epochs, most):
    real = Schedule.of(batches, accumulation, epochs, most)
    small = real.compressed()
    assert 1 <= small.steps <= min(4, real.steps)
    assert (small.accumulation == 1) == (accumulation == 1)
    assert small.has_short_window == real.has_short_window
    assert (small.steps >= small.steps_per_epoch) == (real.steps >= real.steps_per_epoch)
    assert (small.steps > small.steps_per_epoch) == (real.steps > real.steps_per_epoch)


def test_an_epoch_s_end_is_named_by_the_real_step():
    real = Schedule.of(1511, 4, 2, -1)
    assert real.real_step(3, real.compressed()) == (378, "at the end of the first epoch")


def test_a_miniature_keeps_each_kind_of_layer_and_its_tokens():
    small = shrink(MODEL | {"layer_types": (["sliding"] * 3 + ["full"]) * 7, "tie_word_embeddings": True})
    assert small["layer_types"] == ["sliding", "sliding", "sliding", "full"]
    assert (small["num_hidden_layers"], small["hidden_size"], small["tie_word_embeddings"]) == (4, 32, True)
    assert (small["vocab_size"], small["eos_token_id"]) == (MODEL["vocab_size"], MODEL["eos_token_id"])
    assert shrink(small) == small


@pytest.mark.parametrize(
    ("words", "says"),
    [
        ([], "no command given"),
        (["--ranks", "0", "--", "true"], "--ranks must be"),
        (["--", "srun", "torchrun", "train.py"], "that srun would start"),
        (["--", "no-such-launcher"], "there is no program"),
    ],
)
def test_a_command_that_cannot_be_rehearsed_is_refused(words, says, capfd):
    assert main(["rehearse", *words]) == 2
    assert says in capfd.readouterr().err
