"""A crash is judged by recorded state. Its message may be any other, as it is under another kernel."""

import pytest

from tests.catalogue import SCENARIOS
from tests.editing import diagnose, rewrite, unpack
from tests.expectations import stored

CRASHES = [name for name, scenario in SCENARIOS.items() if "crashed" in scenario.outcome and not scenario.is_healthy]


def reworded(name, folder, message=""):
    def change(kind, facts):
        if kind not in ("exception", "printed-exception"):
            return facts
        return facts | {"message": message, "earlier": [each | {"message": message} for each in facts["earlier"]]}

    for rank in unpack(name, folder):
        rewrite(rank, change)
    return diagnose(folder).findings[0]


def test_crashes_keep_their_law_and_cause_without_their_messages(tmp_path):
    pairs = {name: (diagnose(stored(name)).findings[0], reworded(name, tmp_path / name)) for name in CRASHES}
    pairs = {name: pair for name, pair in pairs.items() if pair[0].error}
    with_law = [name for name, (whole, _) in pairs.items() if whole.law]
    lost_law = [name for name in with_law if pairs[name][1].law != pairs[name][0].law]
    lost_cause = [name for name, (whole, blank) in pairs.items() if blank.cause != whole.cause]
    print(f"{len(pairs)} crashes, {len(with_law)} with a law; lost it: {lost_law}; lost the cause: {lost_cause}")
    # `rank-raised` says only where the error was, and is true of any error on one rank.
    wrong = {name: pairs[name][1].cause for name in lost_cause if pairs[name][1].cause not in (None, "rank-raised")}
    assert wrong == {}
    assert [name for name in lost_law if pairs[name][1].law] == []
    assert [name for name in with_law if pairs[name][1].laws.get(pairs[name][0].law) == "held"] == []
    # On a CPU, only the message says that memory ran out: no law is checked for that. On a GPU the type says it.
    checked = [name for name in with_law if pairs[name][0].law in pairs[name][0].laws]
    assert len(set(lost_law) & set(checked)) <= 0.1 * len(checked)
    assert len(lost_cause) <= 0.25 * len(pairs)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("float_input_bf16", "FlashAttention only support fp16 and bf16 data type"),
        ("float_input_bf16", "index 0 has an invalid tensor type"),
        ("weight_outside", "Triton Error [CUDA]: invalid argument"),
        ("buffer_left_on_meta", "Pointer argument (at 1) cannot be accessed from Triton"),
        ("two_backwards", "expected scalar type Float but found BFloat16"),
    ],
)
def test_a_kernel_s_own_words_change_nothing(name, message, tmp_path):
    assert reworded(name, tmp_path, message).cause == SCENARIOS[name].cause


@pytest.mark.parametrize("message", ["'weight' must be 2-D", "Expected all tensors to be on the same device"])
@pytest.mark.parametrize("name", ["unknown_error", "error_inside_gather"])
def test_known_words_without_the_state_prove_nothing(name, message, tmp_path):
    assert reworded(name, tmp_path, message).cause is None


@pytest.mark.parametrize(
    ("name", "kind", "changed", "value"),
    [
        ("short_window", "release", "accelerate", ">=1.8.0"),
        ("eval_then_train", "trainer", "eval_on_start", True),
        ("config_typo", "deepspeed", "zero_optimization.stage", 3),
        ("gpu_fragments", "variable", "PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True"),
    ],
)
def test_a_finding_lists_what_to_change(name, kind, changed, value):
    first = diagnose(stored(name)).as_json()["findings"][0]["changes"][0]
    assert first == {"kind": kind, "name": changed, "value": value, "verified": None}


def test_a_change_of_code_has_its_line_and_a_place_to_look_is_no_change():
    finding = diagnose(stored("two_backwards")).as_json()["findings"][0]
    assert finding["changes"][0]["name"].endswith(f"train.py:{finding['sites'][0]['frames'][0]['line']}")
    assert diagnose(stored("sigkill")).as_json()["findings"][0]["changes"] == []
